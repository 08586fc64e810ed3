#include "graph/compile/room.h"

#include <unordered_map>

#include "graph/compile/kernel_tasks.h"
#include "graph/memory/arena.h"
#include "graph/memory/census.h"
#include "graph/passes/passes.h"
#include "graph/run/executable.h"
#include "ops/core/tensor_impl.h"
#include "ops/tuning/measure.h"

namespace tandem {

MemoryPlan estimate_eager_memory(const Graph& graph) {
  const Graph copied = insert_copies(graph);
  MemoryPlan plan = plan_memory(copied, {}, false);
  plan.arena_bytes = plan.lower_bound;
  return plan;
}

int64_t require_room(const Graph& graph, const MemoryPlan& plan) {
  const std::shared_ptr<Arena> arena = Arena::of(graph.device);
  const std::unique_lock lock = arena->lock();
  // The captures exist already, and a larger arena would replace the present one.
  const int64_t available =
      graph.device.backend().allocator().available_bytes() + plan.capture_bytes + arena->bytes();
  if (plan.total_bytes() > available) {
    fail<OutOfMemory>(
        "out of memory: the step needs at least {} ({} of it for intermediate tensors), but {} has "
        "room for {}. Use a smaller batch or input, or --memory.\nAt its peak it would hold:\n{}",
        format_bytes(plan.total_bytes()), format_bytes(plan.frame_bytes + plan.arena_bytes),
        graph.device.name(), format_bytes(available),
        describe_tensors(tensors_at_peak(graph, plan)));
  }
  return available - plan.total_bytes();
}

WorkspaceRoom same_room(int64_t bytes) {
  return [bytes](const Problem&) { return bytes; };
}

WorkspaceRoom slack_in(const Graph& graph, const MemoryPlan& plan, int64_t most_bytes) {
  std::vector<int64_t> changes(graph.nodes.size() + 1);
  for (const Tenant& tenant : plan.tenants) {
    if (tenant.value == kNone) continue;
    changes[tenant.first] += round_up(tenant.bytes, kAlignment);
    changes[tenant.last + 1] -= round_up(tenant.bytes, kAlignment);
  }
  const int64_t at_peak = most_bytes - plan.total_bytes();
  std::unordered_map<std::string, int64_t> slack;
  int64_t live = 0;
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    live += changes[id];
    if (graph.nodes[id].is_view()) continue;
    for (const Problem& part : as_timed(problem_of(graph, graph.nodes[id]))) {
      int64_t& least = slack.try_emplace(part.text(), kAnyRoom).first->second;
      least = std::min(least, at_peak + plan.lower_bound - live);
    }
  }
  const int64_t for_tuning = most_bytes - plan.capture_bytes - plan.input_and_output_bytes;
  return [=](const Problem& problem) {
    const auto found = slack.find(as_timed(problem)[0].text());
    const int64_t in_step = found != slack.end() ? found->second : at_peak;
    return problem.is_tuned() ? std::min(in_step, for_tuning - operand_bytes(problem)) : in_step;
  };
}

int64_t bytes_beside(const Graph& graph) {
  const std::shared_ptr<Arena> arena = Arena::of(graph.device);
  const std::unique_lock lock = arena->lock();
  int64_t bytes = graph.device.backend().allocator().stats().in_use - arena->bytes();
  for (const Capture& capture : graph.captures) bytes -= counted_bytes(capture.tensor);
  return std::max<int64_t>(bytes, 0);
}

OverBudget::OverBudget(int64_t budget, int64_t least, std::string_view means)
    : OutOfMemory(fmt::format("over budget: the step does not fit in {}. The least budget that "
                              "would do, {}, is {}MiB ({} bytes).",
                              format_bytes(budget), means, ceil_div(least, 1 << 20), least)),
      least_(least) {}

}  // namespace tandem
