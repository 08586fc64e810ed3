// The circular and hyperbolic functions, and their inverses. They are written in plain arithmetic,
// so every back end has them.
#pragma once

#include "tandem/tensor.h"

namespace tandem {

// These three give NaN for a double beyond the range of f32.
Tensor sin(const Tensor& x);
Tensor cos(const Tensor& x);
Tensor tan(const Tensor& x);
Tensor asin(const Tensor& x);
Tensor acos(const Tensor& x);
Tensor atan(const Tensor& x);

Tensor sinh(const Tensor& x);
Tensor cosh(const Tensor& x);
Tensor asinh(const Tensor& x);
Tensor acosh(const Tensor& x);
Tensor atanh(const Tensor& x);

}  // namespace tandem
