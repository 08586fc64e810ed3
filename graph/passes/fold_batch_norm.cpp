#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "graph/passes/prelude.h"
#include "ops/core/apply.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/convert.h"

namespace tandem {
namespace {

// Scaling a weight that is already rounded to 16 bits would round it twice.
std::optional<ValueId> weight_in_f32(const Graph& graph, const Node& conv) {
  const ValueId weight = conv.inputs[1];
  if (graph.type(weight).dtype() == DType::kF32) return weight;
  const Node* cast = graph.producer(weight);
  if (cast == nullptr || cast->op.get_if<Convert>() == nullptr) return std::nullopt;
  const TensorType& original = graph.type(cast->inputs[0]);
  // Scaled, it might leave the range of f16.
  const bool suits = graph.type(weight).dtype() == DType::kBF16 &&
                     original == graph.type(weight).with(DType::kF32);
  return suits ? std::optional(cast->inputs[0]) : std::nullopt;
}

// The convolution that only this batch norm reads, if folding it in pays.
const Node* foldable_conv(const Graph& graph, const Node& node, const std::vector<int>& uses,
                          const std::vector<bool>& is_steady) {
  if (node.op.get_if<Normalize>() == nullptr || uses[node.inputs[0]] != 1) return nullptr;
  const Node* conv = graph.producer(node.inputs[0]);
  if (conv == nullptr || conv->op.get_if<Conv>() == nullptr) return nullptr;
  const TensorType& output = graph.type(conv->outputs[0]);
  const bool is_per_channel = std::all_of(
      node.inputs.begin() + 1, node.inputs.end(),
      [&](ValueId v) { return graph.type(v).shape() == Shape{1, output.dim(1), 1, 1}; });
  const auto are_steady = [&](const Node& reader) {
    return std::all_of(reader.inputs.begin() + 1, reader.inputs.end(),
                       [&](ValueId v) -> bool { return is_steady[v]; });
  };
  // Other weights are scaled on every call. Only the CPU, which alone has a prelude, takes the
  // bias that bf16 needs.
  const bool pays =
      (are_steady(node) && are_steady(*conv)) ||
      (output.dtype() == DType::kF32 && output.bytes() > graph.type(conv->inputs[1]).bytes());
  return is_per_channel && pays && weight_in_f32(graph, *conv) ? conv : nullptr;
}

}  // namespace

// Leaves the old convolutions for `remove_dead_code`.
Graph fold_batch_norm(const Graph& graph, bool has_prelude) {
  const std::vector<bool> is_steady =
      has_prelude ? steady_values(graph) : std::vector<bool>(graph.values.size());
  std::vector<int> uses(graph.values.size());
  for (const ValueId result : graph.results()) ++uses[result];
  for (const Node& node : graph.nodes) {
    for (const ValueId input : node.inputs) ++uses[input];
  }

  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    const Node* conv = foldable_conv(graph, node, uses, is_steady);
    if (conv == nullptr) {
      out.copy(node);
      continue;
    }
    out.rebuild(node, [&] {
      const auto operand = [&](const Node& of, int i) { return out.tensor(out[of.inputs[i]]); };
      const auto per_channel = [&](int i) { return reshape(operand(node, i), {-1}); };
      const Tensor mean = conv->inputs.size() > 2
                              ? per_channel(1) - cast(operand(*conv, 2), DType::kF32)
                              : per_channel(1);
      const Tensor scale = per_channel(2);
      const Tensor bias = per_channel(3) - mean * scale;
      const Tensor weight =
          out.tensor(out[*weight_in_f32(graph, *conv)]) * reshape(scale, {-1, 1, 1, 1});
      const DType dtype = graph.type(conv->outputs[0]).dtype();
      // Rounding the bias would err alike at every pixel, which doubles ResNet50's error.
      const Conv folded{conv->op.get<Conv>().options, /*has_f32_bias=*/dtype != DType::kF32};
      op_context().origin = conv->origin;
      return apply_op(folded, Tensors{operand(*conv, 0),
                                      to_layout(cast(weight, dtype), Layout::kChannelsLast), bias});
    });
  }
  return std::move(out).finish();
}

}  // namespace tandem
