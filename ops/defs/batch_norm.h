#pragma once

#include "ops/core/op.h"

namespace tandem {

// Takes a channels-last x, the weight and the bias. Gives y, the batch's mean and its variance.
// The running statistics are a separate op, so that repeating this one cannot update them twice.
struct BatchNorm {
  static constexpr std::string_view kName = "batch_norm";
  static constexpr OpTraits kTraits{.saved_inputs = operands(0, 1),
                                    .saved_outputs = operands(1, 2)};
  float epsilon = 0;

  static void fields(auto& self, auto&& visit) { visit("epsilon", self.epsilon); }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Tensors decompose(TensorSpan in) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = 6 * in[0].elements()}; }
};

// Takes dy, x, the weight, the mean and the variance. Gives the gradients of x, weight and bias.
struct BatchNormGrad {
  static constexpr std::string_view kName = "batch_norm_grad";
  float epsilon = 0;

  static void fields(auto& self, auto&& visit) { visit("epsilon", self.epsilon); }
  Types infer(TypeSpan in) const;
  Tensors decompose(TensorSpan in) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = 9 * in[0].elements()}; }
};

// (x - mean) * scale + bias, in x's type. Subtracting first keeps a large mean from costing digits.
struct Normalize {
  static constexpr std::string_view kName = "normalize";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap, .saved_inputs = operands(0, 1, 2)};

  Types infer(TypeSpan in) const;
  Scalars compute(ScalarBuilder&, const Scalars& in) const {
    return {(in[0] - in[1]) * in[2] + in[3]};
  }
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = 3 * in[0].elements()}; }
};

}  // namespace tandem
