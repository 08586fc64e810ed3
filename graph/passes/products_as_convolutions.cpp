#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "graph/passes/prelude.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "ops/kernels/table.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// With fewer rows, the time goes to reading the weight, and a packed copy gains nothing.
constexpr int64_t kLeastRows = 8;

}  // namespace

Graph products_as_convolutions(const Graph& graph) {
  const std::vector<bool> is_steady = steady_values(graph);
  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    const auto* product = node.op.get_if<MatMul>();
    const TensorType& result = graph.type(node.outputs[0]);
    if (product == nullptr || product->transpose_a || result.rank() != 2 ||
        result.dim(0) < kLeastRows || result.dtype() != DType::kF32 || !is_steady[node.inputs[1]]) {
      out.copy(node);
      continue;
    }
    out.rebuild(node, [&] {
      const auto as_pixels = [](const Tensor& x) { return reshape(x, {x.dim(0), x.dim(1), 1, 1}); };
      const Tensor weight = out.tensor(out[node.inputs[1]]);
      const Tensor filters = as_pixels(product->transpose_b ? weight : transpose(weight, {1, 0}));
      return Tensors{
          reshape(conv2d(as_pixels(out.tensor(out[node.inputs[0]])), filters), result.shape())};
    });
  }
  return std::move(out).finish();
}

}  // namespace tandem
