#include "integration/optim/loss_scaler.h"

#include <functional>

#include "integration/optim/updating.h"

namespace tandem {
namespace {

// Gradients that are all zero, or never finite, would otherwise take the scale to infinity or 0.
constexpr float kMostScale = 0x1p32F;
constexpr float kLeastScale = 0x1p-14F;

}  // namespace

LossScaler::LossScaler(Device device)
    : scale_(full({}, kFirstScale, device)),
      good_steps_(full({}, 0, device)),
      skipped_steps_(full({}, 0, device)) {}

Tensor LossScaler::scaled(const Tensor& loss) const {
  const LayerName name("loss_scale");
  return cast(loss, DType::kF32) * scale_;
}

Tensor LossScaler::update(TensorSpan gradients) {
  const Updating scope("loss_scale");
  const auto constant = [&](float value) { return full({}, value, scale_.device()); };
  const Tensor zero = constant(0);

  // One infinity or NaN anywhere leaves the total not finite.
  const Tensor total = total_over(gradients, scale_.device(), std::identity());
  const Tensor is_finite = equal(total * 0, zero);
  Tensor unscale = where(is_finite, 1 / scale_, zero);

  const Tensor good_steps = where(is_finite, good_steps_ + 1, zero);
  const Tensor grows = equal(good_steps, constant(kGrowthInterval));
  const Tensor larger = where(greater(constant(kMostScale), scale_), scale_ * 2, scale_);
  const Tensor smaller = maximum(scale_ * 0.5F, constant(kLeastScale));
  scale_.assign(where(is_finite, where(grows, larger, scale_), smaller));
  good_steps_.assign(where(grows, zero, good_steps));
  skipped_steps_.assign(where(is_finite, skipped_steps_, skipped_steps_ + 1));
  return unscale;
}

NamedTensors LossScaler::state() const {
  return {{"scale", scale_}, {"good_steps", good_steps_}, {"skipped_steps", skipped_steps_}};
}

}  // namespace tandem
