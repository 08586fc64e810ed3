#include "graph/memory/liveness.h"

#include <algorithm>

#include "ops/defs/contraction.h"
#include "ops/defs/fused.h"
#include "ops/defs/gradient_pair.h"
#include "ops/defs/row_program.h"

namespace tandem {

std::vector<NodeId> last_uses(const Graph& graph) {
  std::vector<NodeId> last(graph.values.size(), kNone);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    for (const ValueId input : node.inputs) last[graph.root(input)] = id;
    for (const ValueId output : node.outputs) last[output] = id;
  }
  for (const ValueId result : graph.results()) {
    last[graph.root(result)] = static_cast<NodeId>(graph.nodes.size());
  }
  return last;
}

bool can_overwrite(const Graph& graph, const Node& node, ValueId root, ValueId output) {
  if (graph.type(root).bytes() != graph.type(output).bytes()) return false;
  const auto number =
      static_cast<int>(std::ranges::find(node.outputs, output) - node.outputs.begin());
  for (int i = 0; i < node.inputs.size(); ++i) {
    if (graph.root(node.inputs[i]) != root) continue;
    if (const auto* batch = node.op.get_if<FusedBatch>()) {
      if (!batch->can_overwrite(i, number)) return false;
      continue;
    }
    if (const auto* conv = node.op.get_if<Contraction>()) {
      if (!conv->can_overwrite(i, number)) return false;
      continue;
    }
    if (const auto* pair = node.op.get_if<GradientPair>()) {
      if (!pair->can_overwrite(i, number)) return false;
      continue;
    }
    if (const auto* rows = node.op.get_if<RowProgram>()) {
      if (!rows->can_overwrite(i, static_cast<int>(node.inputs.size()) + number)) return false;
      continue;
    }
    if (!node.op.is_loop()) return false;
    const LoopProgram program =
        node.op.program(graph.types(node.inputs), graph.types(node.outputs));
    if (!program.can_overwrite(i, number)) return false;
  }
  return true;
}

}  // namespace tandem
