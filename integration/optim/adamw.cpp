#include "ops/defs/adamw.h"

#include "integration/optim/updating.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "tandem/optimizer.h"

namespace tandem {

AdamW::AdamW(NamedTensors parameters, const AdamWOptions& options, const StepOptions& step_options)
    : Optimizer("AdamW", std::move(parameters), options.learning_rate, options.weight_decay,
                step_options),
      options_(options),
      steps_(full({DType::kI64, {}}, 0, rate().device())) {
  for (const double beta : options.betas) check_setting("beta", beta, 1);
  check_setting("epsilon", options.epsilon);
  keep_for_each("exp_avg");
  keep_for_each("exp_avg_sq");
  keep("step", steps_);
}

void AdamW::step(const Tensor& loss) {
  Tensors scalars{rate()};
  {
    const Updating scope("adamw");
    const Tensor count = cast(steps_, DType::kF64) + 1;
    const auto unbias = [&](double beta) { return 1 / (1 - pow(scalar_like(beta, count), count)); };
    scalars.push_back(cast(rate() * unbias(options_.betas[0]), DType::kF32));
    scalars.push_back(cast(sqrt(unbias(options_.betas[1])), DType::kF32));
  }
  const Tensor factor =
      update_each(loss, [&](Entry& entry, const Tensor& gradient, const Tensor& given) {
        Tensors changed{entry.parameter, entry.state[0], entry.state[1]};
        Tensors inputs = changed;
        inputs.push_back(gradient);
        inputs.insert(inputs.end(), scalars.begin(), scalars.end());
        if (given.defined()) inputs.push_back(given);
        const Tensors next = apply_op(
            AdamWUpdate{options_.betas, options_.epsilon, entry.weight_decay}, std::move(inputs));
        for (size_t i = 0; i < next.size(); ++i) changed[i].assign(next[i]);
      });
  const Updating scope("adamw");
  steps_.assign(steps_ + (factor.defined() ? cast(factor, DType::kBool) : scalar_like(1, steps_)));
}

}  // namespace tandem
