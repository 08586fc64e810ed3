#include "ops/defs/checks.h"

#include <algorithm>

namespace tandem {

void require_rank(std::string_view op, std::string_view role, const TensorType& type, int rank,
                  std::string_view form) {
  if (type.rank() != rank) {
    fail("{}: the {} is {}, but must have the shape {}, whatever its layout.", op, role, type,
         form);
  }
}

void require_same_float(std::string_view op, TypeSpan types) {
  for (const TensorType& type : types) {
    if (!is_single_or_half(type.dtype()) || type.dtype() != types[0].dtype()) {
      fail(
          "{}: the operands are {}, but must have one floating-point type: f32, bf16 or f16. Cast "
          "them first.",
          op, fmt::join(types, ", "));
    }
  }
}

void require_channels_last(std::string_view op, const TensorType& type) {
  if (!has_layout(type, Layout::kChannelsLast)) fail("{}: {} is not channels-last", op, type);
}

int require_axis(std::string_view op, const TensorType& type, int axis) {
  if (axis < -type.rank() || axis >= type.rank()) fail("{}: {} has no axis {}", op, type, axis);
  return axis < 0 ? axis + type.rank() : axis;
}

TensorType broadcast_type(std::string_view op, TypeSpan in, DType dtype) {
  Shape shape(std::ranges::max_element(in, {}, &TensorType::rank)->rank(), 1);
  Layout layout = Layout::kRowMajor;
  for (const TensorType& type : in) {
    const size_t missing = shape.size() - type.rank();
    if (missing == 0 && type.layout() == Layout::kChannelsLast) layout = Layout::kChannelsLast;
    for (int axis = 0; axis < type.rank(); ++axis) {
      int64_t& size = shape[missing + axis];
      if (size == 1) size = type.dim(axis);
      if (type.dim(axis) != 1 && type.dim(axis) != size) {
        fail("{}: {} do not broadcast. Counting from the last axis, sizes must agree or be 1.", op,
             fmt::join(in, " and "));
      }
    }
  }
  return {dtype, shape, layout};
}

}  // namespace tandem
