#include "ops/core/updates.h"
#include "runtime/error.h"
#include "tandem/optimizer.h"

namespace tandem {
namespace {

constexpr std::string_view kVelocityPrefix = "velocity.";

StepOptions scaling_if(bool scales, StepOptions options) {
  options.loss_scaling |= scales;
  return options;
}

}  // namespace

Sgd::Sgd(NamedTensors parameters, const SgdOptions& options, StepOptions step_options)
    : Optimizer("Sgd", std::move(parameters), options.learning_rate, options.weight_decay,
                scaling_if(options.loss_scaling, std::move(step_options))),
      options_(options) {
  check_setting("momentum", options.momentum);
  if (options.nesterov && options.momentum == 0)
    fail("Sgd: Nesterov's rule needs a momentum above 0");
  if (options.momentum > 0) keep_for_each("velocity");
}

void Sgd::step(const Tensor& loss) {
  update_each(loss, [&](Entry& entry, const Tensor& gradient, const Tensor& factor) {
    Tensor velocity = entry.state.empty() ? Tensor() : entry.state[0];
    sgd_update(entry.parameter, velocity, gradient, rate(), options_.momentum, entry.weight_decay,
               factor, options_.nesterov);
  });
}

NamedTensors Sgd::velocities() const {
  NamedTensors named;
  for (const auto& [name, tensor] : state()) {
    if (name.starts_with(kVelocityPrefix))
      named.push_back({name.substr(kVelocityPrefix.size()), tensor});
  }
  return named;
}

}  // namespace tandem
