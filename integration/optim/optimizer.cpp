#include "tandem/optimizer.h"

#include <fnmatch.h>

#include <cmath>
#include <set>

#include "integration/optim/loss_scaler.h"
#include "integration/optim/updating.h"
#include "ops/core/tape.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"

namespace tandem {
namespace {

// As PyTorch's, which keeps a norm of 0 from dividing.
constexpr float kNormMargin = 1e-6F;

Tensor stored_scalar(float value, Device device) {
  return Tensor::from_values({}, {&value, 1}, device);
}

}  // namespace

Optimizer::Optimizer(std::string title, NamedTensors parameters, float learning_rate,
                     float weight_decay, const StepOptions& options)
    : title_(std::move(title)), clip_norm_(options.clip_norm), learning_rate_(learning_rate) {
  check_setting("learning rate", learning_rate);
  check_setting("weight decay", weight_decay);
  if (clip_norm_ && !(*clip_norm_ > 0))
    fail("{}: the norm to clip to must be above 0, not {}", title_, *clip_norm_);
  if (parameters.empty()) fail("{}: there are no parameters to train", title_);
  std::set<const TensorImpl*> seen;
  std::set<std::string> unmatched(options.no_decay.begin(), options.no_decay.end());
  for (auto& [name, parameter] : parameters) {
    if (!parameter.requires_grad())
      fail("{}: {:?} is not a parameter: call require_grad() on it first", title_, name);
    // A weight that two layers share is updated once.
    if (!seen.insert(parameter.impl().get()).second) continue;
    label_tensor(parameter, {name, Role::kWeights});
    Entry& entry = entries_.emplace_back(name, parameter, weight_decay);
    for (const std::string& pattern : options.no_decay) {
      if (pattern != name && fnmatch(pattern.c_str(), name.c_str(), 0) != 0) continue;
      entry.weight_decay = 0;
      unmatched.erase(pattern);
    }
    if (!options.accumulates) continue;
    label_tensor(sums_.emplace_back(full(parameter.type(), 0, parameter.device())),
                 {name + ":gradient_sum", Role::kOptimizerState});
  }
  if (!unmatched.empty()) {
    fail(
        "{}: the pattern {:?} for no decay matches no learned tensor. It covers a whole name, such "
        "as {:?}",
        title_, *unmatched.begin(), entries_.back().name);
  }
  const Device device = entries_.front().parameter.device();
  rate_ = stored_scalar(learning_rate, device);
  if (options.loss_scaling) scaler_ = std::make_shared<LossScaler>(device);
  if (options.accumulates) summed_losses_ = stored_scalar(0, device);
  is_summed_.resize(entries_.size());
}

void Optimizer::check_setting(const std::string& name, double value,
                              std::optional<double> limit) const {
  if (std::isfinite(value) && value >= 0 && value < limit.value_or(INFINITY)) return;
  fail("{}: the {} must be a finite number of at least 0{}, not {:g}", title_, name,
       limit ? fmt::format(" and below {}", *limit) : "", value);
}

void Optimizer::keep_for_each(const std::string& kind) {
  for (auto& [name, parameter, weight_decay, state] : entries_) {
    state.push_back(full(parameter.type(), 0, parameter.device()));
    label_tensor(state.back(), {fmt::format("{}:{}", name, kind), Role::kOptimizerState});
    keep(fmt::format("{}.{}", kind, name), state.back());
  }
}

Tensors Optimizer::gradients_of(const Tensor& loss) const {
  Tensors parameters;
  for (const Entry& entry : entries_) parameters.push_back(entry.parameter);
  return grad_added_to(sums_, scaler_ ? scaler_->scaled(loss) : loss, parameters);
}

void Optimizer::accumulate(const Tensor& loss) {
  if (sums_.empty()) fail("{}: to accumulate, build it with StepOptions::accumulates", title_);
  const Tensors gradients = gradients_of(loss);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined()) continue;
    sums_[i].assign(gradients[i]);
    is_summed_[i] = true;
  }
  const Updating scope("accumulate");
  summed_losses_.assign(summed_losses_ + 1);
}

// One factor undoes the loss's scale, takes the mean and clips, so no gradient is written again.
Tensor Optimizer::factor_for(TensorSpan gradients, Tensor factor) {
  if (scaler_) {
    const Tensor unscale = scaler_->update(gradients);
    const Updating scope("loss_scale");
    factor = factor.defined() ? factor * unscale : unscale;
  }
  if (!clip_norm_) return factor;
  const Updating scope("clip_norm");
  const Tensor squares = total_over(gradients, rate_.device(),
                                    [](const Tensor& gradient) { return gradient * gradient; });
  if (!factor.defined()) factor = scalar(1, squares);
  const Tensor norm = cast(sqrt(squares), DType::kF32) * factor;
  const Tensor share = minimum(*clip_norm_ / (norm + kNormMargin), scalar(1, norm));
  // An infinite norm must show as a NaN, and not pass for a step to skip.
  const Tensor clipped = factor * share;
  const Tensor checked = clipped + norm * 0;
  return where(equal(factor, scalar(0, norm)), factor, checked);
}

Tensor Optimizer::update_each(const Tensor& loss, const Update& update) {
  Tensor factor;
  // What the updates need is ready before the gradients, so that each can follow its own at once.
  if (!sums_.empty()) {
    const Updating scope("accumulate");
    factor = 1 / (summed_losses_ + 1);
    summed_losses_.assign(scalar(0, factor));
  }
  Tensors gradients = gradients_of(loss);
  for (size_t i = 0; i < gradients.size(); ++i) {
    if (!gradients[i].defined() && is_summed_[i]) gradients[i] = sums_[i].detach();
  }
  factor = factor_for(gradients, factor);
  for (size_t i = 0; i < gradients.size(); ++i) {
    const Tensor gradient = std::move(gradients[i]);
    if (!gradient.defined()) continue;
    const Updating scope(entries_[i].name);
    update(entries_[i], gradient, factor);
    if (!sums_.empty()) sums_[i].assign(full(sums_[i].type(), 0, gradient.device()));
  }
  return factor;
}

void Optimizer::set_learning_rate(float rate) {
  check_setting("learning rate", rate);
  if (rate == learning_rate_) return;
  rate_.assign(stored_scalar(rate, rate_.device()));
  learning_rate_ = rate;
}

NamedTensors Optimizer::state() const {
  NamedTensors all = state_;
  for (const auto& [name, tensor] : loss_scaling()) all.push_back({"loss_scaling." + name, tensor});
  return all;
}

NamedTensors Optimizer::loss_scaling() const { return scaler_ ? scaler_->state() : NamedTensors(); }

}  // namespace tandem
