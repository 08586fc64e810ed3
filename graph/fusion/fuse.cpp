// Writes each group's loop program, and puts one `Fused` node in the group's place.
#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "graph/fusion/fusion.h"
#include "graph/fusion/fusion_remake.h"
#include "graph/ir/rewriter.h"
#include "ops/defs/fused.h"

namespace tandem {
namespace {

// One node of the new graph, in terms of the old graph's values.
struct Step {
  // With no outputs, the first member is copied as it is.
  Fused fused;
  // Without those that it only computes again.
  Group members;
  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;
};

// `nodes` are computed, and of their results, `outputs` are stored.
Step write_program(const FusionView& view, const Group& nodes, const Group& members,
                   const std::vector<ValueId>& outputs) {
  const Graph& graph = view.graph();
  LoopBuilder loop(view.space(members[0]));
  std::vector<ValueId> inputs;
  std::map<ValueId, Scalar> computed;

  const auto argument = [&](NodeId reader, ValueId input, const Shape& space) {
    const ValueId source = view.source(input);
    if (const auto known = computed.find(source); known != computed.end()) return known->second;
    if (const NodeId producer = graph.values[source].producer;
        producer != kNone && view.is_free(producer)) {
      return graph.nodes[producer].op.compute(loop.scalars(), {}, {&graph.type(source), 1})[0];
    }
    const auto number = std::ranges::find(inputs, source) - inputs.begin();
    if (number == inputs.size()) inputs.push_back(source);
    return loop.load(static_cast<int>(number), view.type_in(reader, input), space);
  };

  for (const NodeId id : nodes) {
    const Node& node = graph.nodes[id];
    Types in;
    Types out;
    for (const ValueId input : node.inputs) in.push_back(view.type_in(id, input));
    for (const ValueId output : node.outputs) out.push_back(view.type_in(id, output));
    const Shape& space = index_space(node.op, in, out);
    Scalars values;
    for (const ValueId input : node.inputs) values.push_back(argument(id, input, space));
    const bool is_map = node.op.traits().kind == OpKind::kMap;
    if (is_map) values = node.op.compute(loop.scalars(), values, out);

    for (size_t i = 0; i < out.size(); ++i) {
      if (is_map) computed.emplace(node.outputs[i], values[i]);
      const auto number =
          static_cast<int>(std::ranges::find(outputs, node.outputs[i]) - outputs.begin());
      if (number == outputs.size()) continue;
      if (is_map) {
        loop.store(number, out[i], values[i]);
      } else {
        loop.reduce(number, out[i], space, node.op.reducer(), values[i]);
      }
    }
  }
  return {Fused{std::move(loop).finish(), graph.types(outputs)}, members, inputs, outputs};
}

bool fits(const LoopProgram& program) {
  return program.body.size() <= LoopProgram::kMaxInstructions &&
         program.loads.size() + program.stores.size() + program.reductions.size() <=
             LoopProgram::kMaxAccesses;
}

// Goes through the groups from last to first, since what a group stores depends on what later
// ones choose to load.
class StepWriter {
 public:
  explicit StepWriter(const FusionView& view)
      : view_(view), graph_(view.graph()), is_stored_(graph_.values.size()) {
    mark_stored(graph_.results());
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      if (!view.is_fusable(id) && !view.is_free(id)) mark_stored(graph_.nodes[id].inputs);
    }
  }

  std::vector<Step> run(const std::vector<Group>& groups) && {
    std::for_each(groups.rbegin(), groups.rend(), [&](const Group& group) { add(group); });
    std::ranges::reverse(steps_);
    return std::move(steps_);
  }

 private:
  void mark_stored(const std::vector<ValueId>& values) {
    for (const ValueId value : values) is_stored_[view_.source(value)] = true;
  }

  // Drops the nodes whose every reader computes them again.
  Group live_nodes(const Group& group) const {
    Group live;
    std::set<ValueId> read;
    for (auto id = group.rbegin(); id != group.rend(); ++id) {
      const Node& node = graph_.nodes[*id];
      const auto is_wanted = [&](ValueId value) {
        return is_stored_[value] || read.contains(value);
      };
      if (std::ranges::none_of(node.outputs, is_wanted)) continue;
      for (const ValueId input : node.inputs) read.insert(view_.source(input));
      live.push_back(*id);
    }
    std::ranges::reverse(live);
    return live;
  }

  void add(const Group& group) {
    if (!view_.is_fusable(group[0])) {
      steps_.push_back({{}, group, graph_.nodes[group[0]].inputs});
      return;
    }
    const Group live = live_nodes(group);
    if (live.empty()) return;
    std::vector<ValueId> outputs;
    for (const NodeId id : live) {
      std::ranges::copy_if(graph_.nodes[id].outputs, std::back_inserter(outputs),
                           [&](ValueId value) -> bool { return is_stored_[value]; });
    }

    Step step = write_program(view_, with_remade_maps(view_, live, is_stored_), live, outputs);
    if (!fits(step.fused.program)) step = write_program(view_, live, live, outputs);
    if (fits(step.fused.program)) {
      mark_stored(step.inputs);
      steps_.push_back(std::move(step));
      return;
    }
    TANDEM_CHECK(live.size() > 1);
    const auto middle = live.begin() + std::ssize(live) / 2;
    add({middle, live.end()});
    add({live.begin(), middle});
  }

  const FusionView& view_;
  const Graph& graph_;
  std::vector<bool> is_stored_;
  std::vector<Step> steps_;
};

}  // namespace

Graph fuse(const Graph& graph) {
  const FusionView view(graph);
  Rewriter out(graph);
  for (Step& step : StepWriter(view).run(find_groups(view))) {
    for (const ValueId input : step.inputs) out.make_view(input);
    std::vector<const Node*> members;
    for (const NodeId id : step.members) members.push_back(&graph.nodes[id]);
    if (step.outputs.empty()) {
      out.copy(*members[0]);
      continue;
    }
    const Node& node =
        out.add(std::move(step.fused), out[step.inputs], joint_origin(graph, members));
    for (size_t i = 0; i < step.outputs.size(); ++i) out.replace(step.outputs[i], node.outputs[i]);
  }
  for (const ValueId result : graph.results()) out.make_view(result);
  return std::move(out).finish();
}

}  // namespace tandem
