// The element-wise functions and normalisations that imported models use, beyond the installed
// ones.
#pragma once

#include <vector>

#include "tandem/tensor.h"

namespace tandem {

Tensor abs(const Tensor& x);
Tensor floor(const Tensor& x);
Tensor erf(const Tensor& x);
Tensor minimum(const Tensor& a, const Tensor& b);
// A negative base needs a whole exponent, and otherwise gives NaN.
Tensor pow(const Tensor& base, const Tensor& exponent);
Tensor pow(const Tensor& base, float exponent);

Tensor sigmoid(const Tensor& x);
Tensor softplus(const Tensor& x);
Tensor gelu(const Tensor& x);
// `high` wins if it is below `low`. As in PyTorch's ReLU6, no gradient passes at a bound.
Tensor clamp(const Tensor& x, float low, float high);

Tensor softmax(const Tensor& x, int axis);

struct Standardized {
  Tensor output;
  // These keep the axes, at size 1.
  Tensor mean;
  Tensor inverse_deviation;
};
// Layer norm without its weight and bias.
Standardized standardize(const Tensor& x, const std::vector<int>& axes, float epsilon);

}  // namespace tandem
