#include "ops/defs/elemwise.h"

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

constexpr ElemwiseRule kNeg{
    .name = "neg",
    .compute = unary<ScalarFn::kNeg>,
    .vjp = [](const Saved&, const Tensor& dy) { return Tensors{-dy}; },
    .takes_integers = true,
};

constexpr ElemwiseRule kAdd{
    .name = "add",
    .compute = binary<ScalarFn::kAdd>,
    .vjp = [](const Saved&, const Tensor& dy) { return Tensors{dy, dy}; },
    .takes_integers = true,
    .right_identity = -0.0F,
};

constexpr ElemwiseRule kSub{
    .name = "sub",
    .compute = binary<ScalarFn::kSub>,
    .vjp = [](const Saved& s,
              const Tensor& dy) { return Tensors{dy, if_needed(s, 1, [&] { return -dy; })}; },
    .takes_integers = true,
    .right_identity = 0.0F,
};

Tensors mul_vjp(const Saved& s, const Tensor& dy) {
  return {if_needed(s, 0, [&] { return dy * s.inputs[1]; }),
          if_needed(s, 1, [&] { return dy * s.inputs[0]; })};
}
constexpr ElemwiseRule kMul{
    .name = "mul",
    .compute = binary<ScalarFn::kMul>,
    .vjp = mul_vjp,
    .saved_inputs = operands(0, 1),
    .takes_integers = true,
    .right_identity = 1.0F,
};

Tensors div_vjp(const Saved& s, const Tensor& dy) {
  const Tensor da = dy / s.inputs[1];
  return {da, if_needed(s, 1, [&] { return -(da * s.outputs[0]); })};
}
constexpr ElemwiseRule kDiv{
    .name = "div",
    .compute = binary<ScalarFn::kDiv>,
    .vjp = div_vjp,
    .saved_inputs = operands(1),
    .saves_output = true,
    .is_expensive = true,
    .takes_integers = true,
    .right_identity = 1.0F,
};

// A tie shares the gradient, as in PyTorch.
Tensors maximum_vjp(const Saved& s, const Tensor& dy) {
  const Tensor& a = s.inputs[0];
  const Tensor& b = s.inputs[1];
  const Tensor tie = equal(a, b);
  const Tensor share = where(tie, dy * 0.5F, dy);
  const Tensor zero = scalar(0, dy);
  return {if_needed(s, 0, [&] { return where(greater(b, a), zero, share); }),
          if_needed(s, 1, [&] { return where(greater(a, b), zero, share); })};
}
constexpr ElemwiseRule kMaximum{
    .name = "maximum",
    .compute = binary<ScalarFn::kMax>,
    .vjp = maximum_vjp,
    .saved_inputs = operands(0, 1),
    .takes_integers = true,
};

constexpr ElemwiseRule kExp{
    .name = "exp",
    .compute = unary<ScalarFn::kExp>,
    .vjp = [](const Saved& s, const Tensor& dy) { return Tensors{dy * s.outputs[0]}; },
    .saves_output = true,
    .is_expensive = true,
};

constexpr ElemwiseRule kLog{
    .name = "log",
    .compute = unary<ScalarFn::kLog>,
    .vjp = [](const Saved& s, const Tensor& dy) { return Tensors{dy / s.inputs[0]}; },
    .saved_inputs = operands(0),
    .is_expensive = true,
};

constexpr ElemwiseRule kSqrt{
    .name = "sqrt",
    .compute = unary<ScalarFn::kSqrt>,
    .vjp = [](const Saved& s, const Tensor& dy) { return Tensors{dy / (s.outputs[0] * 2)}; },
    .saves_output = true,
    .is_expensive = true,
};

constexpr ElemwiseRule kTanh{
    .name = "tanh",
    .compute = unary<ScalarFn::kTanh>,
    .vjp = [](const Saved& s,
              const Tensor& dy) { return Tensors{dy * (1 - s.outputs[0] * s.outputs[0])}; },
    .saves_output = true,
    .is_expensive = true,
};

// Its operands are the ReLU's output and that output's gradient.
constexpr ElemwiseRule kReluGrad{
    .name = "relu_grad",
    .compute = [](const Scalars& in) { return select(is_zero(in[0]), in[0].constant(0), in[1]); },
};

// It saves its output, which the next layer keeps anyway.
constexpr ElemwiseRule kRelu{
    .name = "relu",
    .compute = [](const Scalars& in) { return in[0].call(ScalarFn::kMax, in[0].constant(0)); },
    .vjp = [](const Saved& s,
              const Tensor& dy) { return Tensors{call(kReluGrad, {s.outputs[0], dy})}; },
    .saves_output = true,
    .takes_integers = true,
};

constexpr ElemwiseRule kGreater{.name = "greater",
                                .compute = binary<ScalarFn::kGreater>,
                                .gives_bool = true,
                                .takes_integers = true};

constexpr ElemwiseRule kEqual{.name = "equal",
                              .compute = binary<ScalarFn::kEqual>,
                              .gives_bool = true,
                              .takes_integers = true};

Tensors where_vjp(const Saved& s, const Tensor& dy) {
  const Tensor zero = scalar(0, dy);
  return {Tensor(), if_needed(s, 1, [&] { return where(s.inputs[0], dy, zero); }),
          if_needed(s, 2, [&] { return where(s.inputs[0], zero, dy); })};
}
constexpr ElemwiseRule kWhere{
    .name = "where",
    .compute = [](const Scalars& in) { return select(in[0], in[1], in[2]); },
    .vjp = where_vjp,
    .saved_inputs = operands(0),
    .takes_integers = true,
};

DType wider_float(DType a, DType b) {
  if (a == b) return a;
  return a == DType::kF64 || b == DType::kF64 ? DType::kF64 : DType::kF32;
}

// A scalar does not widen a tensor, so that x * 0.5 keeps x's type.
DType promoted_float(TypeSpan in) {
  for (const bool counts_scalars : {false, true}) {
    std::optional<DType> widest;
    for (const TensorType& type : in) {
      if (!is_float(type.dtype()) || (type.rank() == 0 && !counts_scalars)) continue;
      widest = wider_float(widest.value_or(type.dtype()), type.dtype());
    }
    if (widest) return *widest;
  }
  return DType::kF32;
}

// Integers meet another type only where none of their digits is lost.
DType result_type(const ElemwiseRule& rule, TypeSpan in) {
  const auto integers =
      std::ranges::find_if(in, [](const TensorType& type) { return is_integer(type.dtype()); });
  if (integers == in.end()) return rule.gives_bool ? DType::kBool : promoted_float(in);
  const DType dtype = integers->dtype();
  if (!rule.takes_integers)
    fail("{}: {} is an integer tensor. Cast it to f32 first.", rule.name, *integers);
  for (const TensorType& type : in) {
    if (type.dtype() == dtype || type.dtype() == DType::kBool) continue;
    if (!rule.gives_bool || dtype == DType::kU64 || type.dtype() == DType::kU64)
      fail("{}: the integer tensor {} differs in type from {}. Cast one of them first.", rule.name,
           *integers, type);
  }
  return rule.gives_bool ? DType::kBool : dtype;
}

}  // namespace

Types Elemwise::infer(TypeSpan in) const {
  return {broadcast_type(name(), in, result_type(*rule, in))};
}

Scalars Elemwise::compute(ScalarBuilder&, const Scalars& in) const {
  DType common = DType::kBool;
  for (const Scalar operand : in) common = common_type(common, operand.type());
  Scalars operands = in;
  for (Scalar& operand : operands) {
    if (operand.type() != DType::kBool) operand = operand.to(common);
  }
  return {rule->compute(operands)};
}

Tensors Elemwise::vjp(const Saved& saved, TensorSpan dy) const {
  if (rule->vjp == nullptr) fail("grad: {} has no gradient", name());
  return rule->vjp(saved, dy[0]);
}

Tensor call(const ElemwiseRule& rule, Tensors inputs) {
  return apply_one(Elemwise{&rule}, std::move(inputs));
}

Tensor scalar(float value, const Tensor& beside) { return full({}, value, beside.device()); }

Tensor operator-(const Tensor& x) { return call(kNeg, {x}); }
Tensor operator+(const Tensor& a, const Tensor& b) { return call(kAdd, {a, b}); }
Tensor operator-(const Tensor& a, const Tensor& b) { return call(kSub, {a, b}); }
Tensor operator*(const Tensor& a, const Tensor& b) { return call(kMul, {a, b}); }
Tensor operator/(const Tensor& a, const Tensor& b) { return call(kDiv, {a, b}); }
Tensor operator+(const Tensor& a, float b) { return a + scalar(b, a); }
Tensor operator-(const Tensor& a, float b) { return a - scalar(b, a); }
Tensor operator*(const Tensor& a, float b) { return a * scalar(b, a); }
Tensor operator/(const Tensor& a, float b) { return a / scalar(b, a); }
Tensor operator+(float a, const Tensor& b) { return b + a; }
Tensor operator-(float a, const Tensor& b) { return scalar(a, b) - b; }
Tensor operator*(float a, const Tensor& b) { return b * a; }
Tensor operator/(float a, const Tensor& b) { return scalar(a, b) / b; }
Tensor maximum(const Tensor& a, const Tensor& b) { return call(kMaximum, {a, b}); }
Tensor exp(const Tensor& x) { return call(kExp, {x}); }
Tensor log(const Tensor& x) { return call(kLog, {x}); }
Tensor sqrt(const Tensor& x) { return call(kSqrt, {x}); }
Tensor tanh(const Tensor& x) { return call(kTanh, {x}); }
Tensor relu(const Tensor& x) { return call(kRelu, {x}); }
Tensor greater(const Tensor& a, const Tensor& b) { return call(kGreater, {a, b}); }
Tensor equal(const Tensor& a, const Tensor& b) { return call(kEqual, {a, b}); }

Tensor where(const Tensor& condition, const Tensor& if_true, const Tensor& if_false) {
  if (condition.dtype() != DType::kBool) {
    fail("where: the condition is {}, but must be bool", condition.type());
  }
  return call(kWhere, {condition, if_true, if_false});
}

}  // namespace tandem
