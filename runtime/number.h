#pragma once

#include <cstdint>
#include <cstring>
#include <string>

#include "runtime/elements.h"

namespace tandem {

// One element of any type, held exactly.
class Number {
 public:
  Number(float value = 0) { std::memcpy(&bits_, &value, sizeof value); }
  // Converts the value.
  template <class T>
  Number(DType dtype, T value) : dtype_(dtype) {
    with_element_type(dtype, [&]<class To>(To) {
      const To held = converted<To>(value);
      std::memcpy(&bits_, &held, sizeof held);
    });
  }
  static Number at(const void* data, DType dtype, int64_t index);
  void store(void* data, int64_t index) const;

  DType dtype() const { return dtype_; }
  // The element's bytes are the lowest, and the others are 0.
  uint64_t bits() const { return bits_; }
  template <class To>
  To as() const {
    return with_element_type(dtype_, [&]<class From>(From held) {
      std::memcpy(static_cast<void*>(&held), &bits_, sizeof held);
      return converted<To>(held);
    });
  }
  Number to(DType dtype) const;

  // By type and bits, so a NaN equals itself, and 0 does not equal -0.
  auto operator<=>(const Number&) const = default;

 private:
  DType dtype_ = DType::kF32;
  uint64_t bits_ = 0;
};

// The value alone, with every digit that it needs.
std::string format_as(const Number& number);

}  // namespace tandem
