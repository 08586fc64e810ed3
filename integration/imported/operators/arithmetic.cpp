// Element-wise arithmetic, comparisons, logic and casts. On constant integers, which is what shapes
// are made of, they are exact.
#include <algorithm>

#include "integration/imported/operators/table.h"
#include "ops/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/functions.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

using Exact = std::function<int64_t(const Shape& operands)>;
using Rounded = std::function<Tensor(const Tensors& operands)>;

Value exact_map(const Call& call, ElementType type, const Exact& function) {
  Tensors operands;
  for (size_t i = 0; i < call.input_count(); ++i) operands.push_back(call.data(i));
  const Shape shape = broadcast_type(call.node().op, types_of(operands), DType::kI64).shape();
  std::vector<Shape> columns;
  for (const Tensor& operand : operands)
    columns.push_back(Array::of(spread(operand, shape), ElementType::kInt64).integers());
  Shape results(columns[0].size());
  Shape row(columns.size());
  for (size_t at = 0; at < results.size(); ++at) {
    std::ranges::transform(columns, row.begin(), [&](const Shape& column) { return column[at]; });
    results[at] = function(row);
  }
  return {Value::constant(Array::of(results, shape)).tensor(), type};
}

// An `arity` of 0 is for any number of operands. Those from `first_alike` on have one type.
Values map(const Call& call, size_t arity, const Exact& exact, const Rounded& rounded,
           std::optional<ElementType> result = {}, size_t first_alike = 0) {
  if (arity > 0) require_count("the list of inputs", call.input_count(), arity);
  const ElementType type = call.input(first_alike).type();
  for (size_t i = first_alike; i < call.input_count(); ++i) {
    if (call.input(i).type() != type)
      fail("its operands are {} and {}, but must have one type", type, call.input(i).type());
  }
  if (call.is_folded() && is_integer(type)) return {exact_map(call, result.value_or(type), exact)};
  Tensors operands;
  for (size_t i = 0; i < call.input_count(); ++i) operands.push_back(call.operand(i));
  return {Value(rounded(operands), result.value_or(type))};
}

// Integers wrap around.
template <class Function>
Values ring(const Call& call) {
  return map(
      call, 2,
      [](const Shape& in) {
        return static_cast<int64_t>(Function()(uint64_t(in[0]), uint64_t(in[1])));
      },
      [](const Tensors& in) { return Function()(in[0], in[1]); });
}

void require_divisor(const Shape& in) {
  if (in[1] == 0 || (in[1] == -1 && in[0] == INT64_MIN))
    fail("{} cannot be divided by {}", in[0], in[1]);
}

Values divide(const Call& call) {
  const auto exact = [](const Shape& in) {
    require_divisor(in);
    return in[0] / in[1];
  };
  return map(call, 2, exact, [&](const Tensors& in) {
    return is_float(call.input(0).type()) ? in[0] / in[1] : truncated(in[0] / in[1]);
  });
}

// The remainder has the divisor's sign, or with `fmod` the dividend's.
Values remainder(const Call& call) {
  const bool truncates = call.flag("fmod");
  const auto exact = [&](const Shape& in) {
    require_divisor(in);
    const int64_t rest = in[0] % in[1];
    return !truncates && rest != 0 && (rest < 0) != (in[1] < 0) ? rest + in[1] : rest;
  };
  return map(call, 2, exact, [&](const Tensors& in) {
    return in[0] - (truncates ? truncated(in[0] / in[1]) : floor(in[0] / in[1])) * in[1];
  });
}

// By squaring, which is exact. Any other exponent gives 0, 1 or -1, or no whole number that f32
// holds.
Tensor integer_power(const Call& call, const Tensor& rounded) {
  constexpr int kExponentBits = 5;
  Tensor square = call.operand(0);
  Tensor rest = call.operand(1);
  const Tensor is_usual = equal(rest, floor(clamp(rest, 0, (1 << kExponentBits) - 1)));
  Tensor product = call.scalar(1);
  for (int bit = 0; bit < kExponentBits; ++bit, square = square * square) {
    const Tensor half = floor(rest * 0.5F);
    product = where(equal(std::exchange(rest, half), half * 2), product, product * square);
  }
  // The root of a square may have come out just below its value.
  return where(is_usual, product, truncated(rounded * (1 + 0x1p-21F)));
}

Values power(const Call& call) {
  const Value& exponent = call.input(1);
  const bool is_one_number = exponent.is_constant() && count_elements(exponent.shape()) == 1 &&
                             exponent.rank() <= call.input(0).rank();
  const Tensor result = is_one_number ? pow(call.operand(0), exponent.array().floats()[0])
                                      : pow(call.operand(0), call.operand(1));
  return call.result(is_float(call.input(0).type()) ? result : integer_power(call, result));
}

int64_t negated(int64_t value) { return static_cast<int64_t>(0 - static_cast<uint64_t>(value)); }

Values negate(const Call& call) {
  return map(
      call, 1, [](const Shape& in) { return negated(in[0]); },
      [](const Tensors& in) { return -in[0]; });
}

Values absolute(const Call& call) {
  return map(
      call, 1, [](const Shape& in) { return std::max(in[0], negated(in[0])); },
      [](const Tensors& in) { return abs(in[0]); });
}

Tensor joined(const Tensors& in, const std::function<Tensor(const Tensor&, const Tensor&)>& join) {
  Tensor result = in[0];
  for (size_t i = 1; i < in.size(); ++i) result = join(result, in[i]);
  return result;
}

Values largest(const Call& call) {
  return map(
      call, 0, [](const Shape& in) { return std::ranges::max(in); },
      [](const Tensors& in) { return joined(in, maximum); });
}

Values smallest(const Call& call) {
  return map(
      call, 0, [](const Shape& in) { return std::ranges::min(in); },
      [](const Tensors& in) { return joined(in, minimum); });
}

template <bool kAverages>
Values total(const Call& call) {
  const auto exact = [](const Shape&) -> int64_t { fail("its operands must be floats"); };
  return map(call, 0, exact, [](const Tensors& in) {
    const Tensor sum = joined(in, std::plus());
    return kAverages ? sum / static_cast<float>(in.size()) : sum;
  });
}

template <class Relation>
Values compare(const Call& call) {
  const auto rounded = [](const Tensors& in) {
    Tensors cases;
    if (Relation()(1, 0)) cases.push_back(greater(in[0], in[1]));
    if (Relation()(0, 1)) cases.push_back(greater(in[1], in[0]));
    if (Relation()(0, 0)) cases.push_back(equal(in[0], in[1]));
    return joined(cases, maximum);
  };
  return map(
      call, 2, [](const Shape& in) { return Relation()(in[0], in[1]) ? 1 : 0; }, rounded,
      ElementType::kBool);
}

Values truth(Tensor tensor) { return {Value(std::move(tensor), ElementType::kBool)}; }
Values both(const Call& call) { return truth(call.operand(0) * call.operand(1)); }
Values either(const Call& call) { return truth(call.operand(0) + call.operand(1)); }
Values just_one(const Call& call) { return truth(call.operand(0) - call.operand(1)); }
Values opposite(const Call& call) { return truth(equal(call.operand(0), call.scalar(0))); }
Values is_nan(const Call& call) {
  return truth(equal(equal(call.operand(0), call.operand(0)), call.scalar(0)));
}

Values choose(const Call& call) {
  return map(
      call, 3, [](const Shape& in) { return in[0] != 0 ? in[1] : in[2]; },
      [](const Tensors& in) { return where(in[0], in[1], in[2]); }, {}, /*first_alike=*/1);
}

// An integer too large for a short type wraps around.
Tensor as_integer(const Call& call, ElementType type) {
  const ElementType from = call.input(0).type();
  if (is_float(from)) return truncated(cast(call.operand(0), DType::kF32));
  if (call.is_folded() || from == ElementType::kBool || size_of(type) > 2) return call.data(0);
  const float period = size_of(type) == 1 ? 0x1p8F : 0x1p16F;
  const float below_zero =
      type == ElementType::kInt8 || type == ElementType::kInt16 ? period / 2 : 0;
  const Tensor x = call.operand(0);
  return x - floor((x + below_zero) / period) * period;
}

Values cast_to(const Call& call, ElementType type) {
  const Value& x = call.input(0);
  if (x.type() == type) return {x};
  if (x.is_empty()) return {Value::empty(type, x.shape())};
  if (is_integer(type)) return {Value(as_integer(call, type), type)};
  const DType narrow = type == ElementType::kFloat16 ? DType::kF16 : DType::kBF16;
  if (size_of(type) == 2) return {Value(cast(cast(call.operand(0), narrow), DType::kF32), type)};
  return {Value(call.operand(0), type)};
}

}  // namespace

Tensor truncated(const Tensor& x) {
  return where(greater(x, full({}, 0, x.device())), floor(x), -floor(-x));
}

Operators arithmetic_operators() {
  return {{"Abs", absolute},
          {"Add", ring<std::plus<>>},
          {"And", both},
          {.name = "Cast",
           .run = [](const Call& call) { return cast_to(call, element_type(call.integer("to"))); },
           .keeps_values = true},
          {.name = "CastLike",
           .run = [](const Call& call) { return cast_to(call, call.input(1).type()); },
           .keeps_values = true,
           .unread = operands(1)},
          {"Div", divide},
          {"Equal", compare<std::equal_to<>>},
          {"Greater", compare<std::greater<>>},
          {"GreaterOrEqual", compare<std::greater_equal<>>},
          {"IsNaN", is_nan},
          {"Less", compare<std::less<>>},
          {"LessOrEqual", compare<std::less_equal<>>},
          {"Max", largest},
          {"Mean", total<true>},
          {"Min", smallest},
          {"Mod", remainder},
          {"Mul", ring<std::multiplies<>>},
          {"Neg", negate},
          {"Not", opposite},
          {"Or", either},
          {"Pow", power},
          {"Sub", ring<std::minus<>>},
          {"Sum", total<false>},
          {"Where", choose},
          {"Xor", just_one}};
}

}  // namespace tandem::imported
