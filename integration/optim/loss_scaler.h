#pragma once

#include "tandem/layers.h"

namespace tandem {

// Dynamic loss scaling, with the rule of PyTorch's GradScaler. All of it runs on the device, so a
// step stays one graph and the host never waits.
class LossScaler {
 public:
  static constexpr float kFirstScale = 65536;
  // Steps without an overflow, after which the scale doubles.
  static constexpr float kGrowthInterval = 2000;

  explicit LossScaler(Device device);

  Tensor scaled(const Tensor& loss) const;
  // Takes the scaled loss's gradients, and moves the scale on. Gives the factor that undoes the
  // scaling, or 0 if a gradient is not finite and the step must be skipped.
  Tensor update(TensorSpan gradients);

  NamedTensors state() const;

 private:
  Tensor scale_;
  Tensor good_steps_;
  Tensor skipped_steps_;
};

}  // namespace tandem
