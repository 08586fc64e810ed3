// What convolution and pooling share. One spatial axis is taken as an image of one row.
#pragma once

#include <functional>

#include "integration/importers/operators/table.h"

namespace tandem::imported {

// One spatial axis.
struct Side {
  int64_t reach() const { return (window - 1) * dilation + 1; }
  // A last window that only partly fits must start before the padding at the end.
  int64_t outputs(bool rounds_up) const {
    const int64_t slack = before + size + after - reach() + (rounds_up ? stride - 1 : 0);
    if (slack < 0)
      fail("an axis of size {} is smaller than the window, which spans {}", size, reach());
    return slack / stride + (rounds_up && slack / stride * stride >= before + size ? 0 : 1);
  }

  int64_t size = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};
using Sides = std::vector<Side>;

Sides sides_of(const Call& call, const Shape& window);

Tensor as_images(const Tensor& x);
// Calls `function` with the input as images, and with the height and the width.
Values on_images(const Call& call, const Sides& sides,
                 const std::function<Tensor(const Tensor&, const Side&, const Side&)>& function);

// For each cell of the window, what it sees at every output.
Tensors cells_of(const Tensor& x, const Sides& sides, bool rounds_up, Number padding);

}  // namespace tandem::imported
