#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"

namespace tandem {

Graph decompose(const Graph& graph) {
  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    if (!node.op.has_decomposition()) {
      out.copy(node);
      continue;
    }
    Tensors inputs;
    for (const ValueId input : node.inputs) inputs.push_back(out.tensor(out[input]));
    out.rebuild(node, [&] { return node.op.decompose(inputs); });
  }
  return std::move(out).finish();
}

}  // namespace tandem
