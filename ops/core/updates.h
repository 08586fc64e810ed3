// The state updates of a training step. Each is one pass over memory, in every mode.
#pragma once

#include <optional>

#include "tandem/ops.h"

namespace tandem {

// PyTorch's SGD: velocity = momentum * velocity + (gradient + weight_decay * weight), then
// weight -= rate * velocity. `rate` is a tensor, so that changing it does not recompile. With no
// momentum, `velocity` is undefined. The gradient is first multiplied by the scalar `unscale`, if
// that is defined, and nothing changes if that is 0.
void sgd_update(Tensor& weight, Tensor& velocity, const Tensor& gradient, const Tensor& rate,
                float momentum, float weight_decay, const Tensor& unscale = {},
                bool nesterov = false);

// Moves the running statistics towards the batch's, by `momentum`, with the variance unbiased.
void update_running_statistics(Tensor& mean, Tensor& variance, const BatchNormResult& batch,
                               float momentum);

class Op;
// The momentum, if the op is that update.
std::optional<float> momentum_of_statistics(const Op& op);

}  // namespace tandem
