// Element-wise functions of one floating-point operand.
#include <cmath>
#include <limits>
#include <numbers>

#include "integration/imported/operators/table.h"
#include "ops/defs/functions.h"

namespace tandem::imported {
namespace {

template <Tensor (*kFunction)(const Tensor&)>
Values plain(const Call& call) {
  return call.result(kFunction(call.operand(0)));
}

Values leaking(const Call& call, const std::function<Tensor(const Tensor&)>& below_zero) {
  const Tensor x = call.operand(0);
  return call.result(where(greater(x, call.scalar(0)), x, below_zero(x)));
}

Values leaky_relu(const Call& call) {
  return leaking(call, [&](const Tensor& x) { return x * call.number("alpha", 0.01F); });
}

Values parametric_relu(const Call& call) {
  return leaking(call, [&](const Tensor& x) { return x * call.operand(1); });
}

// The unused branch must not overflow, or its gradient would be 0 times infinity.
Values elu(const Call& call) {
  return leaking(call,
                 [&](const Tensor& x) { return (exp(-relu(-x)) - 1) * call.number("alpha", 1); });
}

Values hard_sigmoid(const Call& call) {
  return call.result(
      clamp(call.operand(0) * call.number("alpha", 0.2F) + call.number("beta", 0.5F), 0, 1));
}

Tensor hard_swish(const Tensor& x) { return x * clamp(x * (1.0F / 6) + 0.5F, 0, 1); }
Tensor mish(const Tensor& x) { return x * tanh(softplus(x)); }
Tensor softsign(const Tensor& x) { return x / (abs(x) + 1); }
Tensor reciprocal(const Tensor& x) { return 1 / x; }
Tensor ceiling(const Tensor& x) { return -floor(-x); }

Values swish(const Call& call) {
  const Tensor x = call.operand(0);
  return call.result(x * sigmoid(x * call.number("alpha", 1)));
}

Values gelu_of(const Call& call) {
  const Tensor x = call.operand(0);
  if (call.choice("approximate", {"none", "tanh"}) == "none") return call.result(gelu(x));
  constexpr float kRootOfTwoOverPi =
      std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
  return call.result(x * 0.5F * (tanh((x + x * x * x * 0.044715F) * kRootOfTwoOverPi) + 1));
}

Values clip(const Call& call) {
  Tensor x = call.operand(0);
  const auto is_known = [&](size_t input) {
    return !call.has_input(input) || call.input(input).is_constant();
  };
  if (!is_known(1) || !is_known(2)) {
    if (call.has_input(1)) x = maximum(x, call.operand(1));
    return call.result(call.has_input(2) ? minimum(x, call.operand(2)) : x);
  }
  const auto bound = [&](std::string_view name, size_t input, float fallback) {
    const std::vector<float> values = call.numbers(name, input).value_or(std::vector{fallback});
    require_count(name, values.size(), 1);
    return values[0];
  };
  using Limits = std::numeric_limits<float>;
  return call.result(clamp(x, bound("min", 1, Limits::lowest()), bound("max", 2, Limits::max())));
}

}  // namespace

Operators activation_operators() {
  return {{"Ceil", plain<ceiling>},
          {"Clip", clip},
          {"Elu", elu},
          {"Erf", plain<erf>},
          {"Exp", plain<exp>},
          {"Floor", plain<floor>},
          {"Gelu", gelu_of},
          {"HardSigmoid", hard_sigmoid},
          {"HardSwish", plain<hard_swish>},
          {"LeakyRelu", leaky_relu},
          {"Log", plain<log>},
          {"Mish", plain<mish>},
          {.name = "PRelu", .run = parametric_relu, .learned = operands(1)},
          {"Reciprocal", plain<reciprocal>},
          {"Relu", plain<relu>},
          {"Sigmoid", plain<sigmoid>},
          {"Softplus", plain<softplus>},
          {"Softsign", plain<softsign>},
          {"Sqrt", plain<sqrt>},
          {"Swish", swish},
          {"Tanh", plain<tanh>}};
}

}  // namespace tandem::imported
