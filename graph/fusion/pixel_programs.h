// Fused ops as a convolution sees them: programs over [pixels, channels], whose operands are
// numbered by the graph's values, so that they can move from one node to another.
#pragma once

#include <functional>
#include <optional>

#include "graph/ir/graph.h"

namespace tandem {

// Empty unless the node is a fused op over this matrix or channels-last image, whose every operand
// is such an image, a value for each channel or a scalar. It loads no view, but the view's root.
std::optional<LoopProgram> pixel_program(const Graph& graph, const Node& node,
                                         const TensorType& image);

// The same program over [rows, columns] of the dense tensor that has the strides `whole`. Empty
// unless every operand is such a tensor, a value for each column or a scalar.
std::optional<LoopProgram> as_matrix(LoopProgram program, const Shape& whole, int64_t columns);

// The program of a loop as it is, but for the numbers of its operands.
LoopProgram with_value_numbers(const Graph& graph, const Node& node);
LoopProgram with_value_numbers(LoopProgram program, const Node& node);

// Drops the stores and reductions that `keeps` refuses, and what only they needed.
LoopProgram sliced(LoopProgram program, const std::function<bool(ValueId)>& keeps);

// Gives the operands of a new node their numbers, in the order that they are met.
struct OperandNumbers {
  int input(ValueId value) { return number(inputs, value); }
  int output(ValueId value) { return number(outputs, value); }
  // Leaves the inner operand of a fused convolution as it is.
  void renumber(LoopProgram& program);

  std::vector<ValueId> inputs;
  std::vector<ValueId> outputs;

 private:
  static int number(std::vector<ValueId>& known, ValueId value);
};

}  // namespace tandem
