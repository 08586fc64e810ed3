// Straight-line arithmetic on f32 scalars: what an element-wise op means, on any device.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "tandem/types.h"

namespace tandem {

// Truth is 1 and falsehood is 0. Each function rounds once, as IEEE 754 says, so fusing ops never
// changes their bits. Only exp, log, tanh and erf may differ between implementations.
enum class ScalarFn : uint8_t {
  kLoad,
  kConstant,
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
  kMax,
  kGreater,
  kEqual,
  kSelect,
};

int arity(ScalarFn fn);
// The function that rounds to a type, if the type is a float narrower than f32.
std::optional<ScalarFn> rounding_to(DType dtype);

struct Instruction {
  ScalarFn fn;
  // Earlier instructions. For a load, the first is the number of the load.
  std::array<int, 3> args{};
  float constant = 0;
};

// One instruction on each line.
std::string format_body(const std::vector<Instruction>& body);

// The definition of each function but the load and the constant.
float evaluate(ScalarFn fn, float a, float b, float c);

class ScalarBuilder;

struct Scalar {
  ScalarBuilder* builder;
  int id;

  Scalar constant(float value) const;
  Scalar call(ScalarFn fn) const;
  Scalar call(ScalarFn fn, Scalar b) const;
};
using Scalars = std::vector<Scalar>;

inline Scalar operator+(Scalar a, Scalar b) { return a.call(ScalarFn::kAdd, b); }
inline Scalar operator-(Scalar a, Scalar b) { return a.call(ScalarFn::kSub, b); }
inline Scalar operator*(Scalar a, Scalar b) { return a.call(ScalarFn::kMul, b); }
inline Scalar operator/(Scalar a, Scalar b) { return a.call(ScalarFn::kDiv, b); }
inline Scalar operator*(Scalar a, float b) { return a * a.constant(b); }
inline Scalar operator+(Scalar a, float b) { return a + a.constant(b); }
inline Scalar operator-(Scalar a) { return a.call(ScalarFn::kNeg); }
inline Scalar operator>(Scalar a, Scalar b) { return a.call(ScalarFn::kGreater, b); }
inline Scalar is_zero(Scalar a) { return a.call(ScalarFn::kEqual, a.constant(0)); }
Scalar select(Scalar condition, Scalar if_true, Scalar if_false);

// Appends instructions, and reuses any that it has already.
class ScalarBuilder {
 public:
  Scalar add(const Instruction& instruction);
  Scalar constant(float value) { return add({.fn = ScalarFn::kConstant, .constant = value}); }
  Scalar load(int number, DType dtype);
  // The value as it would be after a store to `dtype` and a load.
  Scalar round_to(Scalar value, DType dtype);

  const std::vector<Instruction>& body() const { return body_; }

 private:
  uint32_t types_that_hold(const Instruction& instruction) const;

  std::vector<Instruction> body_;
  // For each instruction, a bit for each type that holds all its results without rounding.
  std::vector<uint32_t> exact_in_;
  std::map<std::tuple<ScalarFn, std::array<int, 3>, uint32_t>, int> known_;
};

}  // namespace tandem
