// What the project's own code needs to know about types, beyond the installed header.
#pragma once

#include <bit>
#include <cstdint>
#include <string>
#include <string_view>

#include "tandem/types.h"

namespace tandem {

// Every buffer and every offset in an arena is a multiple of this, as cuDNN asks.
inline constexpr int64_t kAlignment = 256;

constexpr int64_t ceil_div(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}
constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }

inline constexpr int kDTypeCount = static_cast<int>(DType::kU64) + 1;

int64_t size_of(DType dtype);
constexpr bool is_float(DType dtype) {
  return dtype == DType::kF32 || dtype == DType::kBF16 || dtype == DType::kF16 ||
         dtype == DType::kF64;
}
// The floats that compute in f32, which are those that the libraries' kernels take.
constexpr bool is_single_or_half(DType dtype) { return is_float(dtype) && dtype != DType::kF64; }
constexpr bool is_integer(DType dtype) { return !is_float(dtype) && dtype != DType::kBool; }
constexpr bool is_unsigned(DType dtype) {
  return dtype == DType::kU8 || dtype == DType::kU16 || dtype == DType::kU32 ||
         dtype == DType::kU64;
}

// These let fmt print the types.
std::string_view format_as(DType dtype);
inline std::string format_as(const TensorType& type) { return to_string(type); }

std::string format_shape(const Shape& shape);
// Such as "1.50 GiB".
std::string format_bytes(int64_t bytes);

inline bool has_layout(const TensorType& type, Layout layout) { return type == type.with(layout); }

// The upper half of a float. It has no branches, so loops over it vectorise.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  // Rounds to nearest, ties to even. Rounding could carry a NaN into infinity, so it is kept apart.
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    const uint32_t rounded = wide + 0x7fffU + ((wide >> 16) & 1U);
    bits = static_cast<uint16_t>((value != value ? wide | 0x400000U : rounded) >> 16);
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

// IEEE 754's binary16.
struct Float16 {
  uint16_t bits = 0;

  Float16() = default;
  // Rounds to nearest, ties to even.
  explicit Float16(float value);
  explicit operator float() const;
};

// The value as it would be after a store to `dtype`, a floating-point type, and a load.
float round_to(float value, DType dtype);

// One element at a time, for code that is not hot.
double load_element(const void* data, DType dtype, int64_t index);
void store_element(void* data, DType dtype, int64_t index, double value);

// Calls `visit(position, offset)` for each element in row-major order of the logical shape, where
// `offset` is the element's place in memory.
void for_each_element(const TensorType& type, auto&& visit) {
  const Shape strides = type.strides();
  Shape index(strides.size());
  int64_t offset = 0;
  for (int64_t position = 0; position < type.elements(); ++position) {
    visit(position, offset);
    for (int axis = type.rank() - 1; axis >= 0; --axis) {
      offset += strides[axis];
      if (++index[axis] < type.shape()[axis]) break;
      offset -= strides[axis] * index[axis];
      index[axis] = 0;
    }
  }
}

}  // namespace tandem
