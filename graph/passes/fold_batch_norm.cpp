#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"

namespace tandem {
namespace {

// The convolution that only this batch norm reads, if folding it in pays.
const Node* foldable_conv(const Graph& graph, const Node& node, const std::vector<int>& uses) {
  if (node.op.get_if<Normalize>() == nullptr || uses[node.inputs[0]] != 1) return nullptr;
  const Node* conv = graph.producer(node.inputs[0]);
  if (conv == nullptr || conv->op.get_if<Conv>() == nullptr) return nullptr;
  const TensorType& output = graph.type(conv->outputs[0]);
  const bool is_per_channel = std::all_of(
      node.inputs.begin() + 1, node.inputs.end(),
      [&](ValueId v) { return graph.type(v).shape() == Shape{1, output.dim(1), 1, 1}; });
  // The weights may change between calls, so they are scaled on every call. In bf16 that would
  // round them twice.
  const bool pays = output.bytes() > graph.type(conv->inputs[1]).bytes();
  return is_per_channel && pays && output.dtype() == DType::kF32 ? conv : nullptr;
}

}  // namespace

// Leaves the old convolutions for `remove_dead_code`.
Graph fold_batch_norm(const Graph& graph) {
  std::vector<int> uses(graph.values.size());
  for (const ValueId result : graph.results()) ++uses[result];
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++uses[input];
  }

  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    const Node* conv = foldable_conv(graph, node, uses);
    if (conv == nullptr) {
      out.copy(node);
      continue;
    }
    out.rebuild(node, [&] {
      const auto operand = [&](const Node& of, int i) { return out.tensor(out[of.inputs[i]]); };
      const auto per_channel = [&](int i) { return reshape(operand(node, i), {-1}); };
      const Tensor mean =
          conv->inputs.size() > 2 ? per_channel(1) - operand(*conv, 2) : per_channel(1);
      const Tensor scale = per_channel(2);
      const Tensor bias = per_channel(3) - mean * scale;
      const Tensor weight = operand(*conv, 1) * reshape(scale, {-1, 1, 1, 1});
      op_context().origin = conv->origin;
      return Tensors{conv2d(operand(*conv, 0), weight, bias, conv->op.get<Conv>().options)};
    });
  }
  return std::move(out).finish();
}

}  // namespace tandem
