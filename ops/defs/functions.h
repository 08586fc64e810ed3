// The element-wise functions and normalisations that imported models use, beyond the installed
// ones.
#pragma once

#include <vector>

#include "runtime/number.h"
#include "tandem/tensor.h"

namespace tandem {

Tensor abs(const Tensor& x);
Tensor floor(const Tensor& x);
// A half goes to the even side.
Tensor round(const Tensor& x);
Tensor erf(const Tensor& x);
// It is exact, and has the sign of `a`.
Tensor remainder(const Tensor& a, const Tensor& b);
// On bools.
Tensor logical_and(const Tensor& a, const Tensor& b);
Tensor logical_or(const Tensor& a, const Tensor& b);
Tensor logical_not(const Tensor& x);
Tensor bit_and(const Tensor& a, const Tensor& b);

// No value of the type is below it.
Number lowest_of(DType dtype);
// Reverses the order of a type's values, and is its own inverse: -x, or for integers -1 - x.
Tensor mirrored(const Tensor& x);
Tensor minimum(const Tensor& a, const Tensor& b);
// A negative base needs a whole exponent, and otherwise gives NaN.
Tensor pow(const Tensor& base, const Tensor& exponent);
Tensor pow(const Tensor& base, double exponent);

Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor gelu(const Tensor& x);
// `high` wins if it is below `low`. As in PyTorch's ReLU6, no gradient passes at a bound.
Tensor clamp(const Tensor& x, Number low, Number high);

Tensor softmax(const Tensor& x, int axis);

// Layer norm without its weight and bias.
Tensor standardize(const Tensor& x, const std::vector<int>& axes, float epsilon);

}  // namespace tandem
