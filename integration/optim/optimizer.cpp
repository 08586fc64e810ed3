#include "tandem/optimizer.h"

#include <cmath>
#include <set>

#include "integration/optim/loss_scaler.h"
#include "ops/core/tensor_impl.h"
#include "ops/core/updates.h"
#include "runtime/error.h"

namespace tandem {
namespace {

void check_setting(std::string_view name, float value) {
  if (!std::isfinite(value) || value < 0) {
    fail("Sgd: the {} must be a finite number of at least 0, not {}", name, value);
  }
}

Tensor scalar(float value, Device device) { return Tensor::from_values({}, {&value, 1}, device); }

}  // namespace

Sgd::Sgd(NamedTensors parameters, const SgdOptions& options) : options_(options) {
  check_setting("learning rate", options.learning_rate);
  check_setting("momentum", options.momentum);
  check_setting("weight decay", options.weight_decay);
  if (parameters.empty()) fail("Sgd: there are no parameters to train");

  std::set<const TensorImpl*> seen;
  for (auto& [name, parameter] : parameters) {
    if (!parameter.requires_grad()) {
      fail("Sgd: {:?} is not a parameter: call require_grad() on it first", name);
    }
    // A weight that two layers share is updated once.
    if (!seen.insert(parameter.impl().get()).second) continue;
    velocities_.push_back(options.momentum > 0 ? full(parameter.type(), 0, parameter.device())
                                               : Tensor());
    label_tensor(parameter, {name, Role::kWeights});
    if (options.momentum > 0)
      label_tensor(velocities_.back(), {name + ":velocity", Role::kOptimizerState});
    names_.push_back(std::move(name));
    parameters_.push_back(std::move(parameter));
  }
  rate_ = scalar(options.learning_rate, parameters_.front().device());
  if (options.loss_scaling) scaler_ = std::make_shared<LossScaler>(rate_.device());
}

void Sgd::step(const Tensor& loss) {
  Tensors gradients = grad(scaler_ ? scaler_->scaled(loss) : loss, parameters_);
  const Tensor unscale = scaler_ ? scaler_->update(gradients) : Tensor();
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tensor gradient = std::move(gradients[i]);
    if (!gradient.defined()) continue;
    const LayerName scope(names_[i]);
    sgd_update(parameters_[i], velocities_[i], gradient, rate_, options_.momentum,
               options_.weight_decay, unscale);
  }
}

void Sgd::set_learning_rate(float rate) {
  check_setting("learning rate", rate);
  if (rate == options_.learning_rate) return;
  rate_.assign(scalar(rate, rate_.device()));
  options_.learning_rate = rate;
}

NamedTensors Sgd::velocities() const {
  NamedTensors named;
  for (size_t i = 0; i < velocities_.size(); ++i) {
    if (velocities_[i].defined()) named.push_back({names_[i], velocities_[i]});
  }
  return named;
}

NamedTensors Sgd::loss_scaling() const { return scaler_ ? scaler_->state() : NamedTensors(); }

}  // namespace tandem
