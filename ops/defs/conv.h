// 2-D convolution and its two gradients. Every 4-D operand is channels-last.
#pragma once

#include "ops/core/op.h"
#include "tandem/ops.h"

namespace tandem {

void conv_fields(auto& options, auto&& visit) {
  visit("stride", options.stride);
  visit("padding", options.padding);
  visit("dilation", options.dilation);
  visit("groups", options.groups);
}

// That of the direct algorithm, in any of the three directions.
inline Cost conv_cost(const TensorType& weight, const TensorType& output) {
  return {.flops = 2 * output.elements() * (weight.elements() / weight.dim(0))};
}

// Takes the input, the weight, and perhaps a bias.
struct Conv {
  static constexpr std::string_view kName = "conv2d";
  static constexpr OpTraits kTraits{
      .autocasts = true, .is_tuned = true, .saved_inputs = operands(0, 1)};
  ConvOptions options;
  // Whatever the other operands are. A pass sets it, and only the CPU's kernels take it.
  bool has_f32_bias = false;

  static void fields(auto& self, auto&& visit) {
    conv_fields(self.options, visit);
    if (self.has_f32_bias) visit("f32_bias", self.has_f32_bias);
  }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan out) const { return conv_cost(in[1], out[0]); }
};

// A convolution with no bias, and then the sum and the sum of squares of each channel of its
// result, as f32 [1, C, 1, 1]. A pass makes it, for a library that has both in one kernel.
struct ConvStatistics {
  static constexpr std::string_view kName = "conv2d_statistics";
  static constexpr OpTraits kTraits{.is_tuned = true};
  Conv conv;

  static void fields(auto& self, auto&& visit) { Conv::fields(self.conv, visit); }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan out) const { return conv.cost(in, out); }
};

// Takes the output's gradient and the weight. In a forward pass, it is a transposed convolution.
struct ConvGradInput {
  static constexpr std::string_view kName = "conv2d_grad_input";
  static constexpr OpTraits kTraits{.is_tuned = true, .saved_inputs = operands(0, 1)};
  ConvOptions options;
  TensorType input;

  static void fields(auto& self, auto&& visit) {
    conv_fields(self.options, visit);
    visit("input", self.input);
  }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan) const { return conv_cost(in[1], in[0]); }
};

// Takes the output's gradient and the input.
struct ConvGradWeight {
  static constexpr std::string_view kName = "conv2d_grad_weight";
  static constexpr OpTraits kTraits{.is_tuned = true};
  ConvOptions options;
  TensorType weight;

  static void fields(auto& self, auto&& visit) {
    conv_fields(self.options, visit);
    visit("weight", self.weight);
  }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan) const { return conv_cost(weight, in[0]); }
};

// `weight` is [C, out / groups, kH, kW]. A convolution with these options must take an image of
// `size` to the size of `x`.
Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvOptions& options,
                        Size2d size);

// Whether it is one of the three ops, or a product of two matrices that has a geometry.
bool is_contraction(const Op& op, TypeSpan in);

// Any contraction, in the terms of the forward convolution. A matrix's rows are its pixels, and
// which factor is transposed gives the direction.
struct ConvGeometry {
  enum class Direction : uint8_t { kForward, kGradInput, kGradWeight };

  ConvGeometry(const Op& op, TypeSpan in);

  Direction direction = Direction::kForward;
  ConvOptions options;
  TensorType input;
  TensorType weight;
  TensorType output;
  // The type of its elements, if there is one.
  std::optional<DType> bias;
};

}  // namespace tandem
