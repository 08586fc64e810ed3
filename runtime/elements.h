// The C++ type of each element type, and the one rule by which elements change their type.
#pragma once

#include <cstdint>
#include <limits>
#include <type_traits>

#include "runtime/types.h"

namespace tandem {

// Any byte but 0 is true, as a file may have it.
struct Truth {
  uint8_t byte = 0;
};

// Calls `visit` with a value of the C++ type.
decltype(auto) with_element_type(DType dtype, auto&& visit) {
  switch (dtype) {
    case DType::kBF16:
      return visit(BFloat16());
    case DType::kF16:
      return visit(Float16());
    case DType::kF64:
      return visit(double{});
    case DType::kBool:
      return visit(Truth());
    case DType::kI8:
      return visit(int8_t{});
    case DType::kI16:
      return visit(int16_t{});
    case DType::kI32:
      return visit(int32_t{});
    case DType::kI64:
      return visit(int64_t{});
    case DType::kU8:
      return visit(uint8_t{});
    case DType::kU16:
      return visit(uint16_t{});
    case DType::kU32:
      return visit(uint32_t{});
    case DType::kU64:
      return visit(uint64_t{});
    case DType::kF32:
      break;
  }
  return visit(float{});
}

// As ONNX's Cast. An integer wraps. A float is cut towards zero, stops at the ends of 64 bits, and
// then wraps; a NaN gives 0. The 16-bit floats go through f32. Whatever is not 0 is true.
template <class To, class From>
To converted(From value) {
  if constexpr (std::is_same_v<From, Truth>) {
    return converted<To>(static_cast<uint8_t>(value.byte != 0));
  } else if constexpr (std::is_same_v<To, From>) {
    return value;
  } else if constexpr (std::is_class_v<From>) {
    return converted<To>(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, Truth>) {
    return {static_cast<uint8_t>(value != 0)};
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    using Wide = std::conditional_t<std::is_same_v<To, uint64_t>, uint64_t, int64_t>;
    using Limits = std::numeric_limits<Wide>;
    if (value != value) return 0;
    if (value >= static_cast<From>(Limits::max())) return static_cast<To>(Limits::max());
    if (value <= static_cast<From>(Limits::min())) return static_cast<To>(Limits::min());
    return static_cast<To>(static_cast<Wide>(value));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): these bytes are numbers.
  }
}

// Converts `count` elements. Neither side need be aligned.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count);

}  // namespace tandem
