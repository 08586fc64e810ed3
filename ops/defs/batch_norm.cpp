#include "ops/defs/batch_norm.h"

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/reduce.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// Returns the type of a per-channel tensor.
TensorType require_per_channel(const TensorType& x, TypeSpan per_channel) {
  if (x.rank() < 2 || !is_single_or_half(x.dtype())) {
    fail("batch_norm: the input is {}, but must be f32, bf16 or f16 [N, C, ...]", x);
  }
  TensorType wanted(DType::kF32, {x.dim(1)});
  for (const TensorType& type : per_channel) {
    if (type != wanted)
      fail("batch_norm: input {} needs {} for each channel, not {}", x, wanted, type);
  }
  return wanted;
}

// Reshapes [C] so that it broadcasts along x's channels.
Tensor along_channels(const Tensor& per_channel, const Tensor& x) {
  Shape shape(x.type().rank(), 1);
  shape[1] = x.dim(1);
  return reshape(per_channel, shape);
}

Tensor over_batch(Reducer reducer, const Tensor& x) {
  std::vector<int> axes{0};
  for (int axis = 2; axis < x.type().rank(); ++axis) axes.push_back(axis);
  return reshape(apply_one(Reduce{reducer, axes}, {x}), {x.dim(1)});
}

Tensor deviation(const Tensor& variance, float epsilon) { return sqrt(variance + epsilon); }

}  // namespace

Types BatchNorm::infer(TypeSpan in) const {
  const TensorType statistic = require_per_channel(in[0], in.subspan(1));
  require_channels_last(kName, in[0]);
  if (in[0].elements() == in[0].dim(1)) {
    fail(
        "batch_norm: input {} has one value in each channel, and training needs at least two to "
        "have a variance. Use a larger batch or image, or evaluation mode.",
        in[0]);
  }
  return {in[0], statistic, statistic};
}

Tensors BatchNorm::vjp(const Saved& saved, TensorSpan dy) const {
  return apply_op(BatchNormGrad{epsilon},
                  {dy[0], saved.inputs[0], saved.inputs[1], saved.outputs[1], saved.outputs[2]});
}

Tensors BatchNorm::decompose(TensorSpan in) const {
  const Tensor mean = over_batch(Reducer::kMean, in[0]);
  const Tensor variance = over_batch(Reducer::kVariance, in[0]);
  return {batch_norm_inference(in[0], in[1], in[2], mean, variance, epsilon), mean, variance};
}

Types BatchNormGrad::infer(TypeSpan in) const {
  const TensorType statistic = require_per_channel(in[1], in.subspan(2));
  require_channels_last(kName, in[1]);
  if (in[0] != in[1]) fail("{}: the gradient is {}, but the input was {}", kName, in[0], in[1]);
  return {in[0], statistic, statistic};
}

Tensors BatchNormGrad::decompose(TensorSpan in) const {
  const Tensor& dy = in[0];
  const Tensor& x = in[1];
  const int64_t count = x.type().elements() / x.dim(1);
  const Tensor sigma = deviation(in[4], epsilon);
  const Tensor centred = x - along_channels(in[3], x);
  const Tensor dbias = over_batch(Reducer::kSum, dy);
  const Tensor dweight = over_batch(Reducer::kSum, dy * centred) / sigma;

  const Tensor offset = along_channels(dbias / static_cast<float>(count), x);
  const Tensor slope = along_channels(dweight / static_cast<float>(count) / sigma, x);
  const Tensor scale = along_channels(in[2] / sigma, x);
  const Tensor residual = dy - offset;
  return {cast((residual - centred * slope) * scale, x.dtype()), dweight, dbias};
}

Types Normalize::infer(TypeSpan in) const {
  if (broadcast_type(kName, in, in[0].dtype()).shape() != in[0].shape()) {
    fail("normalize: {} must broadcast to {}", fmt::join(in.subspan(1), ", "), in[0]);
  }
  return {in[0]};
}

Tensors Normalize::vjp(const Saved& saved, TensorSpan dy) const {
  Tensors gradients(4);
  if (saved.needs[0] || saved.needs[1]) gradients[0] = dy[0] * saved.inputs[2];
  if (saved.needs[1]) gradients[1] = -gradients[0];
  if (saved.needs[2]) gradients[2] = dy[0] * (saved.inputs[0] - saved.inputs[1]);
  gradients[3] = dy[0];
  return gradients;
}

BatchNormResult batch_norm_training(const Tensor& x, const Tensor& weight, const Tensor& bias,
                                    float epsilon) {
  const Tensors out =
      apply_op(BatchNorm{epsilon}, {to_layout(x, Layout::kChannelsLast), weight, bias});
  return {out[0], out[1].detach(), out[2].detach()};
}

Tensor batch_norm_inference(const Tensor& x, const Tensor& weight, const Tensor& bias,
                            const Tensor& mean, const Tensor& variance, float epsilon) {
  require_per_channel(x.type(), types_of(Tensors{weight, bias, mean, variance}));
  const Tensor scale = weight / deviation(variance, epsilon);
  return apply_one(Normalize{}, {to_layout(x, Layout::kChannelsLast), along_channels(mean, x),
                                 along_channels(scale, x), along_channels(bias, x)});
}

}  // namespace tandem
