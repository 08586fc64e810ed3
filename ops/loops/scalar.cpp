#include "ops/loops/scalar.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

struct Facts {
  std::string_view name;
  int arity;
};
constexpr std::array<Facts, 19> kFacts{{{"load", 0},
                                        {"constant", 0},
                                        {"neg", 1},
                                        {"exp", 1},
                                        {"log", 1},
                                        {"sqrt", 1},
                                        {"tanh", 1},
                                        {"erf", 1},
                                        {"floor", 1},
                                        {"round_bf16", 1},
                                        {"round_f16", 1},
                                        {"add", 2},
                                        {"sub", 2},
                                        {"mul", 2},
                                        {"div", 2},
                                        {"max", 2},
                                        {"greater", 2},
                                        {"equal", 2},
                                        {"select", 3}}};

constexpr uint32_t bit(DType dtype) { return 1U << static_cast<int>(dtype); }
constexpr uint32_t kEveryType = ~0U;

}  // namespace

int arity(ScalarFn fn) { return kFacts.at(static_cast<size_t>(fn)).arity; }

std::optional<ScalarFn> rounding_to(DType dtype) {
  if (dtype == DType::kBF16) return ScalarFn::kRoundToBF16;
  if (dtype == DType::kF16) return ScalarFn::kRoundToF16;
  return std::nullopt;
}

std::string format_body(const std::vector<Instruction>& body) {
  std::string text;
  for (size_t id = 0; id < body.size(); ++id) {
    const Instruction& instruction = body[id];
    text += fmt::format("  ${} = {} ", id, kFacts.at(static_cast<size_t>(instruction.fn)).name);
    if (instruction.fn == ScalarFn::kLoad) {
      text += fmt::format("{}\n", instruction.args[0]);
    } else if (instruction.fn == ScalarFn::kConstant) {
      text += fmt::format("{}\n", instruction.constant);
    } else {
      const auto args = std::span(instruction.args).first(arity(instruction.fn));
      text += fmt::format("${}\n", fmt::join(args, " $"));
    }
  }
  return text;
}

float evaluate(ScalarFn fn, float a, float b, float c) {
  switch (fn) {
    case ScalarFn::kNeg:
      return -a;
    case ScalarFn::kExp:
      return std::exp(a);
    case ScalarFn::kLog:
      return std::log(a);
    case ScalarFn::kSqrt:
      return std::sqrt(a);
    case ScalarFn::kTanh:
      return std::tanh(a);
    case ScalarFn::kErf:
      return std::erf(a);
    case ScalarFn::kFloor:
      return std::floor(a);
    case ScalarFn::kRoundToBF16:
      return round_to(a, DType::kBF16);
    case ScalarFn::kRoundToF16:
      return round_to(a, DType::kF16);
    case ScalarFn::kAdd:
      return a + b;
    case ScalarFn::kSub:
      return a - b;
    case ScalarFn::kMul:
      return a * b;
    case ScalarFn::kDiv:
      return a / b;
    case ScalarFn::kMax:
      return a > b || std::isnan(a) ? a : b;
    case ScalarFn::kGreater:
      return a > b ? 1 : 0;
    case ScalarFn::kEqual:
      return a == b ? 1 : 0;
    case ScalarFn::kSelect:
      return a != 0 ? b : c;
    case ScalarFn::kLoad:
    case ScalarFn::kConstant:
      break;
  }
  fail_check("the function has operands", __FILE__, __LINE__);
}

Scalar Scalar::constant(float value) const { return builder->constant(value); }

Scalar Scalar::call(ScalarFn fn) const { return builder->add({fn, {id}}); }

Scalar Scalar::call(ScalarFn fn, Scalar b) const { return builder->add({fn, {id, b.id}}); }

Scalar select(Scalar condition, Scalar if_true, Scalar if_false) {
  return condition.builder->add({ScalarFn::kSelect, {condition.id, if_true.id, if_false.id}});
}

Scalar ScalarBuilder::add(const Instruction& instruction) {
  const auto [known, is_new] = known_.try_emplace(
      {instruction.fn, instruction.args, std::bit_cast<uint32_t>(instruction.constant)},
      static_cast<int>(body_.size()));
  if (is_new) {
    exact_in_.push_back(types_that_hold(instruction));
    body_.push_back(instruction);
  }
  return {this, known->second};
}

uint32_t ScalarBuilder::types_that_hold(const Instruction& instruction) const {
  const auto of = [&](int arg) { return exact_in_[instruction.args[arg]]; };
  const auto holds_constant = [&](DType dtype) {
    return tandem::round_to(instruction.constant, dtype) == instruction.constant ? bit(dtype) : 0;
  };
  switch (instruction.fn) {
    case ScalarFn::kConstant:
      return holds_constant(DType::kBF16) | holds_constant(DType::kF16);
    case ScalarFn::kRoundToBF16:
      return bit(DType::kBF16);
    case ScalarFn::kRoundToF16:
      return bit(DType::kF16);
    case ScalarFn::kGreater:
    case ScalarFn::kEqual:
      return kEveryType;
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

Scalar ScalarBuilder::load(int number, DType dtype) {
  const Scalar value = add({ScalarFn::kLoad, {number}});
  exact_in_[value.id] = size_of(dtype) == 1 ? kEveryType : bit(dtype);
  return value;
}

Scalar ScalarBuilder::round_to(Scalar value, DType dtype) {
  const std::optional<ScalarFn> rounding = rounding_to(dtype);
  return !rounding || (exact_in_[value.id] & bit(dtype)) != 0 ? value : value.call(*rounding);
}

}  // namespace tandem
