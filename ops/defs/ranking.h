// Finding the largest values. A NaN counts as largest, and of equals the first comes first.
#pragma once

#include "tandem/tensor.h"

namespace tandem {

// As i64, with the axis kept at size 1.
Tensor argmax(const Tensor& x, int axis, bool prefers_last = false);

// The columns of each row's `count` largest values, largest first, as i64 [rows, count].
Tensor top_columns(const Tensor& rows, int64_t count);

}  // namespace tandem
