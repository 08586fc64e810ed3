#include "ops/loops/scalar.h"

#include <fmt/ranges.h>

#include <span>

#include "ops/loops/arithmetic.h"

namespace tandem {
namespace {

struct Facts {
  std::string_view name;
  int arity;
};

constexpr auto kFacts = std::to_array<Facts>({
    {"load", 0}, {"constant", 0}, {"convert", 1}, {"neg", 1},   {"exp", 1},        {"log", 1},
    {"sqrt", 1}, {"tanh", 1},     {"erf", 1},     {"floor", 1}, {"round_bf16", 1}, {"round_f16", 1},
    {"add", 2},  {"sub", 2},      {"mul", 2},     {"div", 2},   {"rem", 2},        {"pow", 2},
    {"max", 2},  {"bit_and", 2},  {"greater", 2}, {"equal", 2}, {"select", 3},
});

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<int>(dtype); }
constexpr uint32_t kEveryType = ~0U;

DType as_number(DType type) { return type == DType::kBool ? DType::kF32 : type; }

Scalar truth(Scalar beside, bool value) { return beside.builder->constant({DType::kBool, value}); }

}  // namespace

int arity(ScalarFn fn) { return kFacts.at(static_cast<size_t>(fn)).arity; }

DType common_type(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  return is_integer(a) && is_integer(b) ? DType::kI64 : DType::kF64;
}

std::optional<ScalarFn> rounding_to(DType dtype) {
  if (dtype == DType::kBF16) return ScalarFn::kRoundToBF16;
  if (dtype == DType::kF16) return ScalarFn::kRoundToF16;
  return std::nullopt;
}

std::string format_body(const std::vector<Instruction>& body) {
  std::string text;
  for (size_t id = 0; id < body.size(); ++id) {
    const auto& [fn, args, type, constant] = body[id];
    text += fmt::format("  ${} = {} ", id, kFacts.at(static_cast<size_t>(fn)).name);
    if (fn == ScalarFn::kLoad) {
      text += fmt::to_string(args[0]);
    } else if (fn == ScalarFn::kConstant) {
      text += format_as(constant);
    } else {
      text += fmt::format("${}", fmt::join(std::span(args).first(arity(fn)), " $"));
    }
    text += type == DType::kF32 ? "\n" : fmt::format(" : {}\n", type);
  }
  return text;
}

Number evaluate(const Instruction& instruction, const std::vector<Number>& values) {
  const auto operand = [&](int number) { return values[instruction.args[number]]; };
  if (instruction.fn == ScalarFn::kConstant) return instruction.constant;
  if (instruction.fn == ScalarFn::kConvert) return operand(0).to(instruction.type);
  if (instruction.fn == ScalarFn::kSelect) return operand(operand(0).bits() != 0 ? 1 : 2);
  const Number a = operand(0);
  const Number b = operand(arity(instruction.fn) - 1);
  Number result;
  with_arithmetic_type(a.dtype(), [&]<class T>(T) {
    with_function<T>(instruction.fn, [&](auto function) {
      const auto value = function(a.as<T>(), b.as<T>());
      result = Number::at(&value, instruction.type, 0);
    });
  });
  return result;
}

DType Scalar::type() const { return builder->body()[id].type; }

Scalar Scalar::constant(double value) const {
  return builder->constant({as_number(type()), value});
}

Scalar Scalar::to(DType dtype) const { return builder->convert(*this, dtype); }

Scalar Scalar::call(ScalarFn fn) const {
  const DType own = as_number(type());
  TANDEM_CHECK(is_float(own) || fn == ScalarFn::kNeg);
  return builder->add({fn, {to(own).id}, own});
}

Scalar Scalar::call(ScalarFn fn, Scalar b) const {
  DType common = common_type(type(), b.type());
  if (fn != ScalarFn::kEqual) common = as_number(common);
  const bool compares = fn == ScalarFn::kEqual || fn == ScalarFn::kGreater;
  return builder->add({fn, {to(common).id, b.to(common).id}, compares ? DType::kBool : common});
}

Scalar select(Scalar condition, Scalar if_true, Scalar if_false) {
  const DType type = common_type(if_true.type(), if_false.type());
  return condition.builder->add(
      {ScalarFn::kSelect,
       {condition.to(DType::kBool).id, if_true.to(type).id, if_false.to(type).id},
       type});
}

Scalar operator&(Scalar a, Scalar b) { return select(a, b, truth(a, false)); }
Scalar operator|(Scalar a, Scalar b) { return select(a, truth(a, true), b); }
Scalar operator!(Scalar a) { return a.call(ScalarFn::kEqual, truth(a, false)); }

Scalar ScalarBuilder::add(const Instruction& instruction) {
  const auto [known, is_new] = known_.try_emplace(instruction, static_cast<int>(body_.size()));
  if (is_new) {
    exact_in_.push_back(types_that_hold(instruction));
    body_.push_back(instruction);
  }
  return {this, known->second};
}

Scalar ScalarBuilder::constant(Number value) {
  const DType type = scalar_type(value.dtype());
  return add({.fn = ScalarFn::kConstant, .type = type, .constant = value.to(type)});
}

uint32_t ScalarBuilder::types_that_hold(const Instruction& instruction) const {
  const auto of = [&](int arg) { return exact_in_[instruction.args[arg]]; };
  const auto holds_constant = [&](DType dtype) {
    return instruction.constant.to(dtype).to(DType::kF32) == instruction.constant ? bit(dtype) : 0;
  };
  switch (instruction.fn) {
    case ScalarFn::kConstant:
      return holds_constant(DType::kBF16) | holds_constant(DType::kF16);
    case ScalarFn::kConvert:
      return size_of(body_[instruction.args[0]].type) == 1 ? kEveryType : 0;
    case ScalarFn::kRoundToBF16:
      return bit(DType::kBF16);
    case ScalarFn::kRoundToF16:
      return bit(DType::kF16);
    case ScalarFn::kNeg:
      return of(0);
    case ScalarFn::kMax:
      return of(0) & of(1);
    case ScalarFn::kSelect:
      return of(1) & of(2);
    default:
      return 0;
  }
}

Scalar ScalarBuilder::load(int number, DType element, DType type) {
  const Scalar value = add({ScalarFn::kLoad, {number}, type});
  exact_in_[value.id] = size_of(element) == 1 ? kEveryType : bit(element);
  return value;
}

Scalar ScalarBuilder::convert(Scalar value, DType dtype) {
  const Instruction& source = body_[value.id];
  if (source.fn == ScalarFn::kConstant) return constant(source.constant.to(dtype));
  if (const DType type = scalar_type(dtype); source.type != type)
    value = add({ScalarFn::kConvert, {value.id}, type});
  const std::optional<ScalarFn> rounding = rounding_to(dtype);
  return !rounding || (exact_in_[value.id] & bit(dtype)) != 0 ? value : value.call(*rounding);
}

}  // namespace tandem
