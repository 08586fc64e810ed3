#include "ops/defs/convert.h"

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {

Types Convert::infer(TypeSpan in) const {
  if (broadcast_type(kName, Types{in[0], to}, to.dtype()).shape() != to.shape()) {
    fail("convert: {} does not broadcast to {}", in[0], format_shape(to.shape()));
  }
  return {to};
}

Tensor convert(const Tensor& x, const TensorType& type) {
  return x.type() == type ? x : apply_one(Convert{type}, {x});
}

Tensor filled(const TensorType& type, Number value, Device device) {
  return apply_one(Full{type, value.to(scalar_type(type.dtype()))}, {}, device);
}

Tensor full(const TensorType& type, float value, Device device) {
  return filled(type, value, device);
}

Tensor cast(const Tensor& x, DType dtype) { return convert(x, x.type().with(dtype)); }

Tensor to_layout(const Tensor& x, Layout layout) { return convert(x, x.type().with(layout)); }

Tensor broadcast_to(const Tensor& x, const Shape& shape) {
  const bool same_rank = shape.size() == x.shape().size();
  return convert(x, {x.dtype(), shape, same_rank ? x.type().layout() : Layout::kRowMajor});
}

}  // namespace tandem
