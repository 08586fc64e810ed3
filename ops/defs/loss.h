// The parts of the losses, for whoever needs more than their means.
#pragma once

#include "tandem/tensor.h"

namespace tandem {

// As [labels, classes], with the other axes in their order.
Tensor class_rows(const Tensor& scores, int class_axis);
// For such rows and i64 labels: whether each place is its row's label.
Tensor is_at_label(const Tensor& rows, const Tensor& labels);
// Each row's value at its label, or 0 if it has none.
Tensor at_label(const Tensor& rows, const Tensor& is_label);

// For each element.
Tensor binary_cross_entropies(const Tensor& logits, const Tensor& targets);
Tensor squared_errors(const Tensor& x, const Tensor& targets);
Tensor absolute_errors(const Tensor& x, const Tensor& targets);

}  // namespace tandem
