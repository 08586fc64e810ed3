#include "ops/defs/conv.h"

#include <algorithm>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/convert.h"
#include "ops/defs/matmul.h"
#include "ops/defs/shape.h"
#include "runtime/backend.h"

namespace tandem {
namespace {

// Keeps the arithmetic on sizes far from overflow.
constexpr int64_t kLargestOption = 1 << 20;

void require_options(const ConvOptions& options) {
  const auto within = [](const auto& values, int64_t least) {
    return std::ranges::min(values) >= least && std::ranges::max(values) <= kLargestOption;
  };
  if (!within(options.stride, 1) || !within(options.dilation, 1) || !within(options.padding, 0) ||
      options.groups < 1) {
    fail(
        "conv2d: stride {}, dilation {} and groups {} must be at least 1, and padding {} at least "
        "0. None may pass {}.",
        options.stride, options.dilation, options.groups, options.padding, kLargestOption);
  }
}

void require_gradient(std::string_view op, const TensorType& given, const TensorType& output) {
  if (given != output) fail("{}: the gradient is {}, but the output was {}", op, given, output);
}

// Operands that do not match are left as they are, for `infer` to name.
bool has_too_few_channels(const Tensor& x, const Tensor& weight, const ConvOptions& options) {
  return options.groups == 1 && x.type().rank() == 4 && weight.type().rank() == 4 &&
         x.dim(1) == weight.dim(1) && x.dim(1) < target_of(x.device()).least_conv_channels;
}

}  // namespace

Types Conv::infer(TypeSpan in) const {
  const TensorType& x = in[0];
  const TensorType& weight = in[1];
  require_rank(kName, "input", x, 4, "[N, C, H, W]");
  require_rank(kName, "weight", weight, 4, "[out, C / groups, kH, kW]");
  require_same_float(kName, has_f32_bias ? in.first(2) : in);
  require_channels_last(kName, x);
  require_channels_last(kName, weight);
  require_options(options);
  if (weight.dim(0) % options.groups != 0) {
    fail("conv2d: weight {} does not divide into {} groups", weight, options.groups);
  }
  if (x.dim(1) != weight.dim(1) * options.groups) {
    fail(
        "conv2d: input {} has {} channels, but weight {} needs {}.\n"
        "Give shapes as [N, C, H, W], whatever the memory layout.",
        x, x.dim(1), weight, weight.dim(1) * options.groups);
  }
  if (in.size() > 2 && in[2].shape() != Shape{weight.dim(0)}) {
    fail("conv2d: the bias is {}, but weight {} needs [{}]", in[2], weight, weight.dim(0));
  }

  Shape shape{x.dim(0), weight.dim(0)};
  for (const int side : {0, 1}) {
    const int64_t padded = x.dim(2 + side) + options.padding[side] + options.padding[2 + side];
    const int64_t reach = (weight.dim(2 + side) - 1) * options.dilation[side] + 1;
    if (padded < reach) {
      fail(
          "conv2d: input {} spans {} with its padding, but weight {} spans {}. Use a larger input.",
          x, padded, weight, reach);
    }
    shape.push_back((padded - reach) / options.stride[side] + 1);
  }
  return {{x.dtype(), shape, Layout::kChannelsLast}};
}

Tensors Conv::vjp(const Saved& saved, TensorSpan dy) const {
  const Tensor& x = saved.inputs[0];
  const Tensor& weight = saved.inputs[1];
  Tensors gradients(saved.needs.size());
  // The weight's last reader comes first, so that its update can follow its gradient at once.
  if (saved.needs[0]) gradients[0] = apply_one(ConvGradInput{options, x.type()}, {dy[0], weight});
  if (saved.needs[1]) gradients[1] = apply_one(ConvGradWeight{options, weight.type()}, {dy[0], x});
  if (gradients.size() > 2 && saved.needs[2]) gradients[2] = sum(dy[0], {0, 2, 3});
  return gradients;
}

Types ConvStatistics::infer(TypeSpan in) const {
  const TensorType output = conv.infer(in)[0];
  const TensorType statistic(DType::kF32, {1, output.dim(1), 1, 1});
  return {output, statistic, statistic};
}

Types ConvGradInput::infer(TypeSpan in) const {
  require_gradient(kName, in[0], Conv{options}.infer(Types{input, in[1]})[0]);
  return {input};
}

Tensors ConvGradInput::vjp(const Saved& saved, TensorSpan dy) const {
  const Tensor& weight = saved.inputs[1];
  Tensors gradients(2);
  if (saved.needs[0]) gradients[0] = apply_one(Conv{options}, {dy[0], weight});
  if (saved.needs[1])
    gradients[1] = apply_one(ConvGradWeight{options, weight.type()}, {saved.inputs[0], dy[0]});
  return gradients;
}

Types ConvGradWeight::infer(TypeSpan in) const {
  require_gradient(kName, in[0], Conv{options}.infer(Types{in[1], weight})[0]);
  return {weight};
}

bool is_contraction(const Op& op, TypeSpan in) {
  if (const auto* product = op.get_if<MatMul>())
    return in[0].rank() == 2 && !(product->transpose_a && product->transpose_b);
  return op.get_if<Conv>() != nullptr || op.get_if<ConvGradInput>() != nullptr ||
         op.get_if<ConvGradWeight>() != nullptr;
}

ConvGeometry::ConvGeometry(const Op& op, TypeSpan in) : output(in[0]) {
  if (const auto* product = op.get_if<MatMul>()) {
    const auto as_image = [](const TensorType& matrix) {
      return TensorType(matrix.dtype(), {matrix.dim(0), matrix.dim(1), 1, 1},
                        Layout::kChannelsLast);
    };
    direction = product->transpose_a   ? Direction::kGradWeight
                : product->transpose_b ? Direction::kForward
                                       : Direction::kGradInput;
    input = as_image(op.infer(in)[0]);
    weight = as_image(in[1]);
    output = as_image(in[0]);
    if (direction != Direction::kGradInput)
      std::swap(input, direction == Direction::kForward ? output : weight);
  } else if (const auto* data = op.get_if<ConvGradInput>()) {
    direction = Direction::kGradInput;
    std::tie(options, input, weight) = std::tie(data->options, data->input, in[1]);
  } else if (const auto* filter = op.get_if<ConvGradWeight>()) {
    direction = Direction::kGradWeight;
    std::tie(options, input, weight) = std::tie(filter->options, in[1], filter->weight);
  } else {
    std::tie(options, input, weight) = std::tie(op.get<Conv>().options, in[0], in[1]);
    output = op.infer(in)[0];
    if (in.size() > 2) bias = in[2].dtype();
  }
}

Tensor conv_transpose2d(const Tensor& x, const Tensor& weight, const ConvOptions& options,
                        Size2d size) {
  // The op holds its result's type, so Autocast cannot cast for it.
  const DType narrow = op_context().autocast;
  const DType dtype = narrow != DType::kF32 ? narrow : x.dtype();
  const auto operand = [&](const Tensor& given) {
    return convert(given, {dtype, given.shape(), Layout::kChannelsLast});
  };
  const TensorType result(dtype, {x.dim(0), weight.dim(1) * options.groups, size[0], size[1]},
                          Layout::kChannelsLast);
  return apply_one(ConvGradInput{options, result}, {operand(x), operand(weight)});
}

Tensor conv2d(const Tensor& x, const Tensor& weight, const Tensor& bias,
              const ConvOptions& options) {
  Tensors inputs{to_layout(x, Layout::kChannelsLast), to_layout(weight, Layout::kChannelsLast)};
  if (has_too_few_channels(x, weight, options)) {
    for (Tensor& input : inputs)
      input = apply_one(FitChannels{target_of(x.device()).least_conv_channels}, {input});
  }
  if (bias.defined()) inputs.push_back(bias);
  return apply_one(Conv{options}, std::move(inputs));
}

}  // namespace tandem
