// Checks that many ops share. Each throws an InputError that names the op.
#pragma once

#include "ops/core/op.h"

namespace tandem {

void require_rank(std::string_view op, std::string_view role, const TensorType& type, int rank,
                  std::string_view form);
// They have one type, which is f32, bf16 or f16.
void require_same_float(std::string_view op, TypeSpan types);
void require_channels_last(std::string_view op, const TensorType& type);
// Returns the axis counted from the front.
int require_axis(std::string_view op, const TensorType& type, int axis);

// The broadcast shape, channels-last if an operand of that rank is.
TensorType broadcast_type(std::string_view op, TypeSpan in, DType dtype);

}  // namespace tandem
