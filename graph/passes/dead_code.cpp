#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"

namespace tandem {

Graph remove_dead_code(const Graph& graph) {
  std::vector<bool> used(graph.values.size());
  const auto is_live = [&](const Node& node) {
    return node.op.traits().is_collective ||
           std::ranges::any_of(node.outputs, [&](ValueId output) -> bool { return used[output]; });
  };
  for (const ValueId result : graph.results()) used[result] = true;
  for (auto node = graph.nodes.rbegin(); node != graph.nodes.rend(); ++node) {
    if (!is_live(*node)) continue;
    for (const ValueId input : node->inputs) used[input] = true;
  }

  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    if (is_live(node)) out.copy(node);
  }
  return std::move(out).finish();
}

}  // namespace tandem
