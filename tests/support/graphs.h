#pragma once

#include <algorithm>

#include "graph/ir/graph.h"
#include "tests/support/tensors.h"

namespace tandem {

Graph traced(const Function& function, const Tensors& inputs);
Graph optimized(const Function& function, const Tensors& inputs, int level);

// Runs the nodes one by one, with no planner, and gives the outputs and then the updates. It
// changes no capture.
Tensors interpret(const Graph& graph, const Tensors& inputs);

inline int64_t count_ops(const Graph& graph, std::string_view name) {
  return std::ranges::count(graph.nodes, name, [](const Node& node) { return node.op.name(); });
}

// A training step of `blocks` residual blocks, each of two convolutions with batch norm.
class ResidualStack {
 public:
  ResidualStack(int blocks, int64_t channels, Device device = {});
  Tensors step(TensorSpan inputs);
  Function function() {
    return [this](TensorSpan inputs) { return step(inputs); };
  }
  // Copies of the weights, velocities and running statistics.
  Tensors state() const;

 private:
  Tensors parameters_;
  Tensors velocities_;
  Tensors statistics_;
  Tensor rate_;
};

}  // namespace tandem
