#pragma once

#include <optional>

#include "ops/defs/convert.h"

namespace tandem {

// All there is to one element-wise function.
struct ElemwiseRule {
  std::string_view name;
  Scalar (*compute)(const Scalars& in);
  Tensors (*vjp)(const Saved& saved, const Tensor& dy) = nullptr;
  uint32_t saved_inputs = 0;
  bool saves_output = false;
  bool is_expensive = false;
  bool gives_bool = false;
  bool takes_integers = false;
  // A second operand of this value leaves the first unchanged, bit for bit.
  std::optional<float> right_identity;
};

struct Elemwise {
  const ElemwiseRule* rule;

  std::string_view name() const { return rule->name; }
  OpTraits traits() const {
    return {.kind = OpKind::kMap,
            .is_expensive = rule->is_expensive,
            .saved_inputs = rule->saved_inputs,
            .saved_outputs = rule->saves_output ? operands(0) : 0};
  }
  Types infer(TypeSpan in) const;
  Scalars compute(ScalarBuilder&, const Scalars& in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
};

Tensor call(const ElemwiseRule& rule, Tensors inputs);
// A tensor with no axis, on the device of another.
Tensor scalar(float value, const Tensor& beside);
// The same in the type in which `like` computes, so that integers and doubles keep their digits.
Tensor scalar_like(auto value, const Tensor& like) {
  const DType dtype = scalar_type(like.dtype());
  return filled({dtype, {}}, {dtype, value}, like.device());
}

template <ScalarFn kFn>
Scalar unary(const Scalars& in) {
  return in[0].call(kFn);
}

template <ScalarFn kFn>
Scalar binary(const Scalars& in) {
  return in[0].call(kFn, in[1]);
}

inline Scalar magnitude(Scalar x) { return select(x > x.constant(0), x, x.constant(0) - x); }

// Skips the work for a gradient that nobody wants.
Tensor if_needed(const Saved& saved, int input, auto&& gradient) {
  return saved.needs[input] ? gradient() : Tensor();
}

}  // namespace tandem
