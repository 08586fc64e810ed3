// What each function of a loop program computes, for each type of scalar.
#pragma once

#include <cmath>
#include <type_traits>

#include "ops/loops/scalar.h"
#include "runtime/error.h"

namespace tandem {

// A negative exponent gives what is left of the quotient, which is 0 unless the base is 1 or -1.
template <class T>
T integer_power(T base, T exponent) {
  if constexpr (std::is_signed_v<T>) {
    if (exponent < 0 && base != 1 && base != -1) return 0;
  }
  uint64_t product = 1;
  auto square = converted<uint64_t>(base);
  for (auto rest = converted<uint64_t>(exponent); rest != 0; rest >>= 1, square *= square) {
    if ((rest & 1) != 0) product *= square;
  }
  return static_cast<T>(product);
}

// Calls `visit` with the function, which takes two operands of the type T and ignores the second if
// it has no use for it. Integers are divided towards zero, and a divisor of 0 gives 0.
template <class T>
  requires std::is_integral_v<T>
void with_function(ScalarFn fn, auto&& visit) {
  // In unsigned arithmetic, overflow is defined.
  static constexpr auto wide = converted<uint64_t, T>;
  static constexpr auto is_minus_one = [](T x) { return std::is_signed_v<T> && x == T(-1); };
  switch (fn) {
    case ScalarFn::kNeg:
      return visit([](T a, T) { return T(0 - wide(a)); });
    case ScalarFn::kAdd:
      return visit([](T a, T b) { return T(wide(a) + wide(b)); });
    case ScalarFn::kSub:
      return visit([](T a, T b) { return T(wide(a) - wide(b)); });
    case ScalarFn::kMul:
      return visit([](T a, T b) { return T(wide(a) * wide(b)); });
    case ScalarFn::kDiv:
      return visit([](T a, T b) {
        return b == 0 ? T() : is_minus_one(b) ? T(0 - wide(a)) : T(a / b);
      });
    case ScalarFn::kRem:
      return visit([](T a, T b) { return b == 0 || is_minus_one(b) ? T() : T(a % b); });
    case ScalarFn::kPow:
      return visit([](T a, T b) { return integer_power(a, b); });
    case ScalarFn::kMax:
      return visit([](T a, T b) { return a > b ? a : b; });
    case ScalarFn::kBitAnd:
      return visit([](T a, T b) { return T(a & b); });
    case ScalarFn::kGreater:
      return visit([](T a, T b) { return Truth{a > b}; });
    case ScalarFn::kEqual:
      return visit([](T a, T b) { return Truth{a == b}; });
    default:
      fail_check("integers have the function", __FILE__, __LINE__);
  }
}

// The remainder is exact, and has the dividend's sign. A NaN wins a maximum.
template <class T>
  requires std::is_floating_point_v<T>
void with_function(ScalarFn fn, auto&& visit) {
  switch (fn) {
    case ScalarFn::kNeg:
      return visit([](T a, T) { return -a; });
    case ScalarFn::kExp:
      return visit([](T a, T) { return std::exp(a); });
    case ScalarFn::kLog:
      return visit([](T a, T) { return std::log(a); });
    case ScalarFn::kSqrt:
      return visit([](T a, T) { return std::sqrt(a); });
    case ScalarFn::kTanh:
      return visit([](T a, T) { return std::tanh(a); });
    case ScalarFn::kErf:
      return visit([](T a, T) { return std::erf(a); });
    case ScalarFn::kFloor:
      return visit([](T a, T) { return std::floor(a); });
    case ScalarFn::kRoundToBF16:
      return visit([](T a, T) { return converted<T>(converted<BFloat16>(a)); });
    case ScalarFn::kRoundToF16:
      return visit([](T a, T) { return converted<T>(converted<Float16>(a)); });
    case ScalarFn::kAdd:
      return visit([](T a, T b) { return a + b; });
    case ScalarFn::kSub:
      return visit([](T a, T b) { return a - b; });
    case ScalarFn::kMul:
      return visit([](T a, T b) { return a * b; });
    case ScalarFn::kDiv:
      return visit([](T a, T b) { return a / b; });
    case ScalarFn::kRem:
      return visit([](T a, T b) { return std::fmod(a, b); });
    case ScalarFn::kPow:
      return visit([](T a, T b) { return std::pow(a, b); });
    case ScalarFn::kMax:
      return visit([](T a, T b) {
        const T larger = a > b ? a : b;
        return std::isnan(a) ? a : larger;
      });
    case ScalarFn::kGreater:
      return visit([](T a, T b) { return Truth{a > b}; });
    case ScalarFn::kEqual:
      return visit([](T a, T b) { return Truth{a == b}; });
    default:
      fail_check("floats have the function", __FILE__, __LINE__);
  }
}

// Calls `visit` with a value of the type that computes such scalars. A bool is a byte of 0 or 1.
void with_arithmetic_type(DType type, auto&& visit) {
  with_element_type(type, [&]<class T>(T value) {
    if constexpr (std::is_same_v<T, Truth>) visit(uint8_t{});
    if constexpr (std::is_arithmetic_v<T>) visit(value);
  });
}

}  // namespace tandem
