// Element-wise functions of one operand.
#include <cmath>
#include <limits>
#include <numbers>

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/trigonometry.h"

namespace tandem::imported {
namespace {

template <Tensor (*kFunction)(const Tensor&)>
Values plain(const Call& call) {
  return call.result(kFunction(call.operand(0)));
}

// As under PyTorch's autocast, these stay in f32.
template <Tensor (*kFunction)(const Tensor&)>
Values wide(const Call& call) {
  return call.result(kFunction(call.wide_operand(0)));
}

// Opsets before 13 take integers too.
Values error_function(const Call& call) {
  const Tensor x = call.operand(0);
  return call.result(erf(is_float(x.dtype()) ? x : cast(x, DType::kF64)));
}

Values leaking(const Call& call, const std::function<Tensor(const Tensor&)>& below_zero) {
  const Tensor x = call.operand(0);
  return call.result(where(greater(x, scalar_like(0, x)), x, below_zero(x)));
}

Values leaky_relu(const Call& call) {
  return leaking(call, [&](const Tensor& x) { return x * call.number("alpha", 0.01F); });
}

Values parametric_relu(const Call& call) {
  return leaking(call, [&](const Tensor& x) { return x * call.operand(1); });
}

// The unused branch must not overflow, or its gradient would be 0 times infinity.
Tensor exponential_tail(const Tensor& x, float alpha) { return (exp(-relu(-x)) - 1) * alpha; }

Values elu(const Call& call) {
  return leaking(call,
                 [&](const Tensor& x) { return exponential_tail(x, call.number("alpha", 1)); });
}

Values celu(const Call& call) {
  const float alpha = call.number("alpha", 1);
  return leaking(call, [&](const Tensor& x) { return (exp(-relu(-x) / alpha) - 1) * alpha; });
}

Values selu(const Call& call) {
  const auto tail = [&](const Tensor& x) {
    return exponential_tail(x, call.number("alpha", 1.67326319F));
  };
  return call.result(leaking(call, tail)[0].tensor() * call.number("gamma", 1.05070102F));
}

Values thresholded_relu(const Call& call) {
  const Tensor x = call.operand(0);
  return call.result(where(greater(x, scalar(call.number("alpha", 1), x)), x, scalar_like(0, x)));
}

Values shrink(const Call& call) {
  const Tensor given = call.operand(0);
  const Tensor x = is_float(given.dtype()) ? given : cast(given, DType::kF64);
  const float bound = call.number("lambd", 0.5F);
  const float bias = call.number("bias", 0);
  const Tensor above = where(greater(x, scalar(bound, x)), x - bias, scalar(0, x));
  return call.result(where(greater(scalar(-bound, x), x), x + bias, above));
}

// Its slope is 0, and a NaN stays.
Tensor sign(const Tensor& x) {
  const Tensor zero = scalar_like(0, x);
  const Tensor unless_above = where(greater(zero, x), scalar_like(-1, x), x.detach());
  return where(greater(x, zero), scalar_like(1, x), unless_above);
}

Values hard_sigmoid(const Call& call) {
  return call.result(
      clamp(call.operand(0) * call.number("alpha", 0.2F) + call.number("beta", 0.5F), 0, 1));
}

Tensor hard_swish(const Tensor& x) { return x * clamp(x * scalar_like(1.0 / 6, x) + 0.5F, 0, 1); }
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
  const Tensor root_of_two_over_pi = scalar_like(std::numbers::sqrt2 * std::numbers::inv_sqrtpi, x);
  return call.result(x * 0.5F *
                     (tanh((x + x * x * x * scalar_like(0.044715, x)) * root_of_two_over_pi) + 1));
}

// The ends of the type's finite values.
std::pair<Number, Number> range_of(DType type) {
  return with_element_type(scalar_type(type), [&]<class T>(T) {
    using Limits = std::numeric_limits<std::conditional_t<std::is_class_v<T>, uint8_t, T>>;
    return std::pair(Number(scalar_type(type), Limits::lowest()),
                     Number(scalar_type(type), Limits::max()));
  });
}

Values clip(const Call& call) {
  const Tensors in = call.operands();
  Tensor x = in[0];
  const auto is_known = [&](size_t input) {
    return !call.has_input(input) || call.input(input).is_constant();
  };
  if (!is_known(1) || !is_known(2)) {
    if (call.has_input(1)) x = maximum(x, in[1]);
    return call.result(call.has_input(2) ? minimum(x, in[2]) : x);
  }
  const auto [lowest, highest] = range_of(call.input(0).type());
  return call.result(clamp(x, call.one_number("min", 1).value_or(lowest),
                           call.one_number("max", 2).value_or(highest)));
}

}  // namespace

Operators activation_operators() {
  return {{"Acos", wide<acos>},
          {"Acosh", plain<acosh>},
          {"Asin", wide<asin>},
          {"Asinh", plain<asinh>},
          {"Atan", plain<atan>},
          {"Atanh", plain<atanh>},
          {"Ceil", plain<ceiling>},
          {"Celu", celu},
          {"Clip", clip},
          {"Cos", plain<cos>},
          {"Cosh", wide<cosh>},
          {"Elu", elu},
          {"Erf", error_function},
          {"Exp", wide<exp>},
          {"Floor", plain<floor>},
          {"Gelu", gelu_of},
          {"HardSigmoid", hard_sigmoid},
          {"HardSwish", plain<hard_swish>},
          {"LeakyRelu", leaky_relu},
          {"Log", wide<log>},
          {"Mish", plain<mish>},
          {.name = "PRelu", .run = parametric_relu, .learned = operands(1)},
          {"Reciprocal", wide<reciprocal>},
          {"Relu", plain<relu>},
          {"Round", plain<round>},
          {"Selu", selu},
          {"Shrink", shrink},
          {"Sigmoid", plain<sigmoid>},
          {"Sign", plain<sign>},
          {"Sin", plain<sin>},
          {"Sinh", wide<sinh>},
          {"Softplus", wide<softplus>},
          {"Softsign", plain<softsign>},
          {"Sqrt", plain<sqrt>},
          {"Swish", swish},
          {"Tan", wide<tan>},
          {"Tanh", plain<tanh>},
          {"ThresholdedRelu", thresholded_relu}};
}

}  // namespace tandem::imported
