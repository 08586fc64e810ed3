#include "runtime/number.h"

#include <fmt/format.h>

namespace tandem {

Number Number::at(const void* data, DType dtype, int64_t index) {
  Number number;
  number.dtype_ = dtype;
  convert_elements(static_cast<const std::byte*>(data) + index * size_of(dtype), dtype,
                   &number.bits_, dtype, 1);
  return number;
}

void Number::store(void* data, int64_t index) const {
  std::memcpy(static_cast<std::byte*>(data) + index * size_of(dtype_), &bits_, size_of(dtype_));
}

Number Number::to(DType dtype) const {
  Number number;
  number.dtype_ = dtype;
  convert_elements(&bits_, dtype_, &number.bits_, dtype, 1);
  return number;
}

std::string format_as(const Number& number) {
  if (is_single_or_half(number.dtype())) return fmt::to_string(number.as<float>());
  if (number.dtype() == DType::kF64) return fmt::to_string(number.as<double>());
  return is_unsigned(number.dtype()) ? fmt::to_string(number.as<uint64_t>())
                                     : fmt::to_string(number.as<int64_t>());
}

}  // namespace tandem
