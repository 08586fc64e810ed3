// Straight-line arithmetic on typed scalars: what an element-wise op means, on any device.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/number.h"

namespace tandem {

// The operands of a function have one type, but for a select's condition, which is a bool. Floats
// round once, as IEEE 754 says, so fusing ops never changes their bits. Only exp, log, tanh, erf
// and pow may differ between implementations. Integers wrap. arithmetic.h has the definitions.
enum class ScalarFn : uint8_t {
  kLoad,
  kConstant,
  kConvert,
  kNeg,
  kExp,
  kLog,
  kSqrt,
  kTanh,
  kErf,
  kFloor,
  kRoundToBF16,
  kRoundToF16,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kRem,
  kPow,
  kMax,
  kBitAnd,
  kGreater,
  kEqual,
  kSelect,
};

int arity(ScalarFn fn);

// The type of the scalars that hold such elements. The 16-bit floats compute in f32.
constexpr DType scalar_type(DType element) {
  return is_single_or_half(element) ? DType::kF32 : element;
}

// The type in which two scalars meet. A bool takes the other's, two different integers take i64,
// and the other pairs f64.
DType common_type(DType a, DType b);

// The function that rounds to a type, if the type is a float narrower than f32.
std::optional<ScalarFn> rounding_to(DType dtype);

struct Instruction {
  ScalarFn fn;
  // Earlier instructions. For a load, the first is the number of the load.
  std::array<int, 3> args{};
  // Of the result. A load converts its element to this, and a store converts from it.
  DType type = DType::kF32;
  Number constant;

  auto operator<=>(const Instruction&) const = default;
};

// One instruction on each line.
std::string format_body(const std::vector<Instruction>& body);

// The result of any instruction but a load. `values` has those of the instructions before it.
Number evaluate(const Instruction& instruction, const std::vector<Number>& values);

class ScalarBuilder;

struct Scalar {
  ScalarBuilder* builder;
  int id;

  DType type() const;
  // Of this one's type, or f32 beside a bool.
  Scalar constant(double value) const;
  // The value as it would be after a store to `dtype` and a load.
  Scalar to(DType dtype) const;
  // Operands are converted to their common type. Bools count as f32, except in an equality.
  Scalar call(ScalarFn fn) const;
  Scalar call(ScalarFn fn, Scalar b) const;
};
using Scalars = std::vector<Scalar>;

inline Scalar operator+(Scalar a, Scalar b) { return a.call(ScalarFn::kAdd, b); }
inline Scalar operator-(Scalar a, Scalar b) { return a.call(ScalarFn::kSub, b); }
inline Scalar operator*(Scalar a, Scalar b) { return a.call(ScalarFn::kMul, b); }
inline Scalar operator/(Scalar a, Scalar b) { return a.call(ScalarFn::kDiv, b); }
inline Scalar operator*(Scalar a, double b) { return a * a.constant(b); }
inline Scalar operator+(Scalar a, double b) { return a + a.constant(b); }
inline Scalar operator-(Scalar a) { return a.call(ScalarFn::kNeg); }
inline Scalar operator>(Scalar a, Scalar b) { return a.call(ScalarFn::kGreater, b); }
inline Scalar is_zero(Scalar a) { return a.call(ScalarFn::kEqual, a.constant(0)); }
Scalar select(Scalar condition, Scalar if_true, Scalar if_false);
// On bools.
Scalar operator&(Scalar a, Scalar b);
Scalar operator|(Scalar a, Scalar b);
Scalar operator!(Scalar a);

// Appends instructions, and reuses any that it has already.
class ScalarBuilder {
 public:
  Scalar add(const Instruction& instruction);
  Scalar constant(Number value);
  Scalar load(int number, DType element) { return load(number, element, scalar_type(element)); }
  Scalar load(int number, DType element, DType type);
  Scalar convert(Scalar value, DType dtype);

  const std::vector<Instruction>& body() const { return body_; }

 private:
  uint32_t types_that_hold(const Instruction& instruction) const;

  std::vector<Instruction> body_;
  // For each f32 instruction, a bit for each 16-bit float that holds all its results.
  std::vector<uint32_t> exact_in_;
  std::map<Instruction, int> known_;
};

}  // namespace tandem
