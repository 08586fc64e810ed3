// A launch costs a GPU more than the cast or the update of most weights. Those that read only
// captures run together at the start. Those that no opaque op waits for run together at the end, in
// as many rounds as their longest chain has links.
#include <algorithm>
#include <map>

#include "graph/fusion/fusion.h"
#include "graph/ir/rewriter.h"
#include "ops/defs/fused.h"

namespace tandem {
namespace {

// Moving such a node holds no more memory than the weights' gradients do.
std::vector<bool> find_small_nodes(const Graph& graph) {
  int64_t most = 0;
  for (const Capture& capture : graph.captures)
    most = std::max(most, graph.type(capture.value).elements());
  std::vector<bool> is_small;
  for (const Node& node : graph.nodes) {
    const auto* fused = node.op.get_if<Fused>();
    is_small.push_back(fused != nullptr && fused->program.points() <= most &&
                       fused->input_count() == node.inputs.size());
  }
  return is_small;
}

// For each node that can wait, how many rounds follow its own. kNone for the others.
std::vector<int> rounds_left(const Graph& graph, const std::vector<bool>& is_small) {
  std::vector<int> rounds(graph.nodes.size());
  for (auto id = static_cast<NodeId>(graph.nodes.size()) - 1; id >= 0; --id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    if (!is_small[id]) rounds[id] = kNone;
    for (const ValueId input : node.inputs) {
      const NodeId producer = graph.values[graph.root(input)].producer;
      if (producer == kNone || rounds[producer] == kNone) continue;
      rounds[producer] = rounds[id] == kNone ? kNone : std::max(rounds[producer], rounds[id] + 1);
    }
  }
  return rounds;
}

class Batcher {
 public:
  explicit Batcher(const Graph& graph) : graph_(graph), out_(graph) {}

  void add(const std::vector<const Node*>& nodes) {
    std::vector<ValueId> inputs;
    for (const Node* node : nodes) {
      for (const ValueId input : node->inputs) inputs.push_back(available(input));
    }
    if (nodes.size() == 1) return out_.copy(*nodes[0]);
    FusedBatch batch;
    for (const Node* node : nodes) batch.members.push_back(node->op.get<Fused>());
    const Origin origin{{}, nodes.back()->origin.phase, joint_origin(graph_, nodes).parts};
    const std::vector<ValueId> outputs = out_.add(std::move(batch), inputs, origin).outputs;
    auto next = outputs.begin();
    for (const Node* node : nodes) {
      for (const ValueId output : node->outputs) out_.replace(output, *next++);
    }
  }

  Graph finish() && {
    for (const ValueId result : graph_.results()) available(result);
    return std::move(out_).finish();
  }

 private:
  // A view is made when it is first needed, since what it views may have moved.
  ValueId available(ValueId value) {
    if (!out_.has(value)) {
      TANDEM_CHECK(graph_.producer(value)->is_view());
      add({graph_.producer(value)});
    }
    return out_[value];
  }

  const Graph& graph_;
  Rewriter out_;
};

}  // namespace

Graph batch_small_ops(const Graph& graph) {
  const std::vector<bool> is_small = find_small_nodes(graph);
  const std::vector<int> rounds = rounds_left(graph, is_small);
  std::vector<const Node*> first;
  std::vector<const Node*> middle;
  std::map<int, std::vector<const Node*>, std::greater<>> last;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    const auto is_given = [&](ValueId value) {
      return graph.producer(graph.root(value)) == nullptr;
    };
    if (rounds[id] != kNone) {
      last[rounds[id]].push_back(&node);
    } else {
      (is_small[id] && std::ranges::all_of(node.inputs, is_given) ? first : middle)
          .push_back(&node);
    }
  }

  Batcher batcher(graph);
  if (!first.empty()) batcher.add(first);
  for (const Node* node : middle) batcher.add({node});
  for (const auto& [round, nodes] : last) batcher.add(nodes);
  return std::move(batcher).finish();
}

}  // namespace tandem
