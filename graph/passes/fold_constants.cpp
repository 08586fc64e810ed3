#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "runtime/scoped_value.h"

namespace tandem {
namespace {

// A larger constant would hold its memory through the whole step, outside the arena.
constexpr int64_t kMostBytes = 64 << 10;

}  // namespace

// Must follow `fuse`, which turns uniform values into immediates.
Graph fold_constants(const Graph& graph) {
  const ScopedValue eager(op_context(), {.is_taping = false});
  const ScopedValue unobserved(current_observer(), nullptr);
  Rewriter out(graph);
  Tensors constants(graph.values.size());
  const auto capture_if_constant = [&](ValueId value) {
    if (!out.has(value)) out.replace(value, out.value(constants[value]));
  };

  for (const Node& node : graph.nodes) {
    Tensors inputs;
    for (const ValueId input : node.inputs) inputs.push_back(constants[input]);
    const auto is_small = [&](ValueId value) { return graph.type(value).bytes() <= kMostBytes; };
    if (!node.op.traits().is_collective && std::ranges::all_of(inputs, &Tensor::defined) &&
        std::ranges::all_of(node.outputs, is_small)) {
      const Tensors results = apply_op(node.op, inputs, graph.device);
      for (size_t i = 0; i < results.size(); ++i) constants[node.outputs[i]] = results[i];
    } else {
      std::ranges::for_each(node.inputs, capture_if_constant);
      out.copy(node);
    }
  }
  std::ranges::for_each(graph.results(), capture_if_constant);
  return std::move(out).finish();
}

}  // namespace tandem
