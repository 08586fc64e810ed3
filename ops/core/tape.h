// Reverse-mode autodiff. The tape only calls ops, so it serves traced tensors as well.
#pragma once

#include "ops/core/op.h"
#include "ops/core/tensor_impl.h"

namespace tandem {

TapeEdge make_leaf(const TensorType& type);
bool is_leaf(const TapeEdge& edge);

// Does nothing unless an input requires a gradient.
void add_to_tape(const Op& op, TensorSpan inputs, TensorSpan outputs);

// As `grad`, but each gradient that exists is added to its source's entry of `sums`, before any
// averaging over ranks. `sums` may be empty.
Tensors grad_added_to(TensorSpan sums, const Tensor& loss, TensorSpan sources);

// As `grad`, from the given gradients of outputs that all have a tape.
Tensors pull_back(TensorSpan outputs, Tensors output_gradients, TensorSpan sources,
                  bool keeps_tape = false);

}  // namespace tandem
