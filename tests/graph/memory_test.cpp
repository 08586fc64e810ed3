#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>

#include "graph/compile/pipeline.h"
#include "graph/ir/tracer.h"
#include "graph/memory/packer.h"
#include "graph/memory/plan.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

bool overlap_by_brute_force(const std::vector<Interval>& intervals,
                            const std::vector<int64_t>& offsets) {
  for (size_t a = 0; a < intervals.size(); ++a) {
    for (size_t b = 0; b < a; ++b) {
      if (intervals[a].first <= intervals[b].last && intervals[b].first <= intervals[a].last &&
          offsets[a] < offsets[b] + intervals[b].bytes &&
          offsets[b] < offsets[a] + intervals[a].bytes) {
        return true;
      }
    }
  }
  return false;
}

std::vector<Interval> some_intervals(int most) {
  std::vector<Interval> intervals(*rc::gen::inRange(0, most));
  for (Interval& interval : intervals) {
    interval.first = *rc::gen::inRange(0, 30);
    interval.last = interval.first + *rc::gen::inRange(0, 12);
    interval.bytes = *rc::gen::inRange(1, 40);
  }
  return intervals;
}

RC_GTEST_PROP(Packer, LiveBlocksNeverOverlap, ()) {
  const std::vector<Interval> intervals = some_intervals(60);
  const Packing packing = pack(intervals);
  RC_ASSERT_FALSE(overlap_by_brute_force(intervals, packing.offsets));
  RC_ASSERT(packing.bytes >= peak_bytes(intervals));
  for (size_t i = 0; i < intervals.size(); ++i) {
    RC_ASSERT(packing.offsets[i] >= 0 && packing.offsets[i] + intervals[i].bytes <= packing.bytes);
  }
}

RC_GTEST_PROP(Packer, TheOverlapCheckAgreesWithBruteForce, ()) {
  const std::vector<Interval> intervals = some_intervals(7);
  std::vector<int64_t> offsets(intervals.size());
  for (int64_t& offset : offsets) offset = *rc::gen::inRange(0, 150);
  RC_ASSERT(has_overlap(intervals, offsets) == overlap_by_brute_force(intervals, offsets));
}

// Plays the plan on paper: each value must still be where it was put when it is read.
void expect_nothing_live_is_overwritten(const Graph& graph, const MemoryPlan& plan,
                                        const std::vector<int64_t>& workspace_bytes) {
  std::vector<ValueId> owner(plan.arena_bytes / kAlignment, kNone);
  const auto cells = [&](int64_t offset, int64_t bytes) {
    return std::span(owner).subspan(offset / kAlignment, ceil_div(bytes, kAlignment));
  };
  const auto cells_of = [&](ValueId value) {
    const auto& [area, offset] = plan.places[value];
    return area == Place::Area::kArena ? cells(offset, graph.type(value).bytes()) : cells(0, 0);
  };
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    const auto write_outputs = [&] {
      for (const ValueId output : node.outputs) std::ranges::fill(cells_of(output), output);
      std::ranges::fill(cells(plan.workspace_offsets[id], workspace_bytes[id]), kNone);
    };
    std::ranges::fill(cells(plan.workspace_offsets[id], workspace_bytes[id]), kNone);
    // Only a loop reads each element before it writes it.
    if (!node.op.is_loop()) write_outputs();
    for (const ValueId input : node.inputs) {
      ASSERT_EQ(std::ranges::count(cells_of(input), graph.root(input)), std::ssize(cells_of(input)))
          << node.op.name();
    }
    write_outputs();
    for (const ValueId output : node.outputs) {
      ASSERT_EQ(std::ranges::count(cells_of(output), output), std::ssize(cells_of(output)));
    }
  }
}

TEST(MemoryPlan, IsSafeAndWithinFivePercentOfItsLowerBound) {
  for (const int blocks : {3, 300}) {
    for (const int level : {0, 2, 3}) {
      ResidualStack stack(blocks, 4);
      const Graph graph = optimized(stack.function(), {full(nhwc({4, 4, 16, 16}), 0)}, level);
      std::vector<int64_t> workspace_bytes;
      workspace_bytes.reserve(graph.nodes.size());
      for (const Node& node : graph.nodes) {
        workspace_bytes.push_back(
            node.op.traits().is_tuned ? 1000 * (std::ssize(workspace_bytes) % 7) : 0);
      }
      const MemoryPlan plan = plan_memory(graph, workspace_bytes, reuses_inputs(level));
      expect_nothing_live_is_overwritten(graph, plan, workspace_bytes);
      EXPECT_LE(plan.arena_bytes, plan.lower_bound * 1.05) << blocks << " " << level;
      EXPECT_LE(plan.saved_activation_bytes, plan.lower_bound);
      EXPECT_GT(plan.saved_activation_bytes, plan.lower_bound / 2);
    }
  }
}

TEST(MemoryPlan, WritesAChainOfMapsInPlaceButNeverOverABroadcast) {
  const Graph graph = traced(
      [](TensorSpan in) { return Tensors{sum(tanh(exp(-in[1] + in[0])), {0, 1}, KeepDims::kYes)}; },
      {full(f32({64, 64}), 0), full(f32({64}), 0)});
  const std::vector<int64_t> none(graph.nodes.size());
  EXPECT_EQ(plan_memory(graph, none, false).arena_bytes, 2 * 64 * 64 * 4);
  EXPECT_EQ(plan_memory(graph, none, true).arena_bytes, 64 * 64 * 4 + 64 * 4);
}

TEST(MemoryPlan, CountsPastTwoToTheThirtyFirst) {
  for (const int64_t batch : {669, 2675}) {
    const Function stem = [](TensorSpan in) {
      const Tensor y = conv2d(in[0], in[1], {}, {{2, 2}, {3, 3, 3, 3}});
      return Tensors{mean(y * relu(y), {0, 1, 2, 3}, KeepDims::kYes)};
    };
    const Graph graph = trace(stem, Types{nhwc({batch, 3, 224, 224}), nhwc({64, 3, 7, 7})}, {});
    const MemoryPlan plan = plan_memory(graph, std::vector<int64_t>(graph.nodes.size()), true);
    const int64_t bytes = batch * 64 * 112 * 112 * 4;
    ASSERT_GT(bytes, int64_t{1} << 31);
    EXPECT_EQ(plan.arena_bytes, 2 * bytes);
    EXPECT_EQ(
        plan.places[graph.nodes[0].outputs[0]].index + plan.places[graph.nodes[1].outputs[0]].index,
        bytes);
  }
}

}  // namespace
}  // namespace tandem
