#include <unordered_map>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"

namespace tandem {

Graph merge_duplicates(const Graph& graph) {
  Rewriter out(graph);
  std::unordered_map<std::string, const Node*> first;
  for (const Node& node : graph.nodes) {
    const auto [known, is_new] =
        first.try_emplace(fmt::format("{} {}", out[node.inputs], node.op.text()), &node);
    if (is_new) out.copy(node);
    for (size_t i = 0; !is_new && i < node.outputs.size(); ++i) {
      out.replace(node.outputs[i], out[known->second->outputs[i]]);
    }
  }
  return std::move(out).finish();
}

}  // namespace tandem
