// Element-wise arithmetic, comparisons, logic and casts.
#include "integration/importers/operators/table.h"
#include "integration/io/safetensors.h"
#include "ops/defs/convert.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"

namespace tandem::imported {
namespace {

using Binary = Tensor (*)(const Tensor&, const Tensor&);

// A `count` of 0 is for any number of operands. Those from `first_alike` on have one type.
Tensors alike(const Call& call, size_t count, size_t first_alike = 0) {
  if (count > 0) require_count("the list of inputs", call.input_count(), count);
  const DType type = call.input(first_alike).type();
  for (size_t i = first_alike; i < call.input_count(); ++i) {
    if (call.input(i).type() != type)
      fail("its operands are {} and {}, but must have one type", stored_name(type),
           stored_name(call.input(i).type()));
  }
  return call.operands();
}

// For two operands, or with `kCount` 0 for any number.
template <auto kJoin, size_t kCount = 2>
Values joined(const Call& call) {
  const Tensors in = alike(call, kCount);
  Tensor result = in[0];
  for (size_t i = 1; i < in.size(); ++i) result = kJoin(result, in[i]);
  return call.result(result);
}

Values average(const Call& call) {
  return call.result(joined<std::plus{}, 0>(call)[0].tensor() /
                     static_cast<float>(call.input_count()));
}

Tensors dividend_and_divisor(const Call& call) {
  Tensors in = alike(call, 2);
  if (is_integer(call.input(1).type())) call.require_nonzero(1);
  return in;
}

Values divide(const Call& call) {
  const Tensors in = dividend_and_divisor(call);
  return call.result(in[0] / in[1]);
}

// The remainder has the divisor's sign, or with `fmod` the dividend's.
Values modulo(const Call& call) {
  const Tensors in = dividend_and_divisor(call);
  const Tensor rest = remainder(in[0], in[1]);
  if (call.flag("fmod") || is_unsigned(rest.dtype())) return call.result(rest);
  const Tensor zero = scalar_like(0, rest);
  const Tensor has_other_sign = logical_or(logical_and(greater(rest, zero), greater(zero, in[1])),
                                           logical_and(greater(zero, rest), greater(in[1], zero)));
  return call.result(where(has_other_sign, rest + in[1], rest));
}

// It is exact wherever the exponent is whole. Its low bits follow from the low bits of the base.
Tensor power_of_integers(const Tensor& base, const Tensor& exponent) {
  const DType wide = is_unsigned(exponent.dtype()) ? DType::kU64 : DType::kI64;
  const Tensor whole = cast(exponent, wide);
  Tensor exact = pow(cast(base, wide), whole);
  if (is_integer(exponent.dtype())) return exact;
  const Tensor rounded = pow(cast(base, DType::kF64), cast(exponent, DType::kF64));
  return where(equal(whole, exponent), exact, cast(rounded, wide));
}

// The result has the base's type, whatever the exponent's.
Values power(const Call& call) {
  const Tensor base = call.wide_operand(0);
  const Value& exponent = call.input(1);
  if (is_integer(base.dtype())) return call.result(power_of_integers(base, call.operand(1)));
  const bool is_one_number = exponent.is_constant() && count_elements(exponent.shape()) == 1 &&
                             exponent.rank() <= call.input(0).rank();
  if (is_one_number) return call.result(pow(base, exponent.array().at(0).as<double>()));
  const Tensor given = call.wide_operand(1);
  const DType common = common_type(base.dtype(), given.dtype());
  return call.result(pow(cast(base, common), cast(given, common)));
}

Values truth(Tensor tensor) { return {Value(std::move(tensor), DType::kBool)}; }

template <Binary kRelation, bool kIsSwapped = false>
Values compare(const Call& call) {
  const Tensors in = alike(call, 2);
  return truth(kIsSwapped ? kRelation(in[1], in[0]) : kRelation(in[0], in[1]));
}

// Not the opposite of "less", which a NaN would pass.
Tensor at_least(const Tensor& a, const Tensor& b) { return logical_or(greater(a, b), equal(a, b)); }
Tensor differ(const Tensor& a, const Tensor& b) { return logical_not(equal(a, b)); }

Values is_infinite(const Call& call) {
  const Tensor x = call.operand(0);
  const auto is = [&](std::string_view flag, float end) {
    return equal(x, scalar(call.flag(flag, true) ? end : NAN, x));
  };
  const Tensor is_lowest = is("detect_negative", -INFINITY);
  return truth(logical_or(is_lowest, is("detect_positive", INFINITY)));
}

Tensor bit_xor(const Tensor& a, const Tensor& b) {
  const Tensor both = bit_and(a, b);
  const Tensor of_a = a - both;
  return of_a + (b - both);
}
Tensor bit_or(const Tensor& a, const Tensor& b) { return a + (b - bit_and(a, b)); }

// Past the type's width the factor wraps to 0, and so does a quotient by it.
Values shift_bits(const Call& call) {
  const Tensors in = alike(call, 2);
  if (!is_unsigned(in[0].dtype())) fail("its operands are {}, but must be unsigned", in[0].dtype());
  const Tensor factor = pow(scalar_like(2, in[1]), in[1]);
  return call.result(call.choice("direction", {"LEFT", "RIGHT"}) == "LEFT" ? in[0] * factor
                                                                           : in[0] / factor);
}

Values choose(const Call& call) {
  const Tensors in = alike(call, 3, /*first_alike=*/1);
  return {Value(where(in[0], in[1], in[2]), call.input(1).type())};
}

Values cast_to(const Call& call, DType type) {
  const Value& x = call.input(0);
  if (x.is_empty()) return {Value::empty(type, x.shape())};
  // A model that asks for f32 gets it under mixed precision too.
  if (x.type() == type && (type != DType::kF32 || x.is_constant())) return {x};
  return {Value(cast(cast(call.operand(0), type), scalar_type(type)), type)};
}

Values convert_to(const Call& call) {
  const DType type = type_of_onnx(call.integer("to"));
  const std::string_view layout = call.choice("layout", {"kept", "row_major", "channels_last"});
  const Tensor x = call.operand(0);
  TensorType wanted = x.type().with(type);
  if (layout != "kept")
    wanted = wanted.with(layout == "row_major" ? Layout::kRowMajor : Layout::kChannelsLast);
  return {Value(convert(x, wanted), scalar_type(type))};
}

}  // namespace

Operators arithmetic_operators() {
  return {
      {kConvert, convert_to},
      {"Abs", [](const Call& call) { return call.result(abs(call.operand(0))); }},
      {"Add", joined<std::plus{}>},
      {"And", compare<logical_and>},
      {"BitShift", shift_bits},
      {"BitwiseAnd", joined<bit_and>},
      {"BitwiseNot", [](const Call& call) { return call.result(mirrored(call.operand(0))); }},
      {"BitwiseOr", joined<bit_or>},
      {"BitwiseXor", joined<bit_xor>},
      {.name = "Cast",
       .run = [](const Call& call) { return cast_to(call, type_of_onnx(call.integer("to"))); },
       .keeps_values = true},
      {.name = "CastLike",
       .run = [](const Call& call) { return cast_to(call, call.input(1).type()); },
       .keeps_values = true,
       .unread = operands(1)},
      {"Div", divide},
      {"Equal", compare<equal>},
      {"Greater", compare<greater>},
      {"GreaterOrEqual", compare<at_least>},
      {"IsInf", is_infinite},
      {"IsNaN", [](const Call& call) { return truth(differ(call.operand(0), call.operand(0))); }},
      {"Less", compare<greater, true>},
      {"LessOrEqual", compare<at_least, true>},
      {"Max", joined<maximum, 0>},
      {"Mean", average},
      {"Min", joined<minimum, 0>},
      {"Mod", modulo},
      {"Mul", joined<std::multiplies{}>},
      {"Neg", [](const Call& call) { return call.result(-call.operand(0)); }},
      {"Not", [](const Call& call) { return truth(logical_not(call.operand(0))); }},
      {"Or", compare<logical_or>},
      {"Pow", power},
      {"Sub", joined<std::minus{}>},
      {"Sum", joined<std::plus{}, 0>},
      {"Where", choose},
      {"Xor", compare<differ>}};
}

}  // namespace tandem::imported
