#include "integration/api/step_runner.h"
#include "runtime/error.h"

namespace tandem {

Tensors Backward::operator()(const Tensors& output_gradients, KeepSaved keep) {
  if (!run_) fail("backward: an earlier call freed what was saved: give it KeepSaved::kYes");
  if (keep == KeepSaved::kYes) return run_(output_gradients, true);
  return std::exchange(run_, nullptr)(output_gradients, false);
}

Compiled::Compiled(Function function, const CompileOptions& options)
    : runner_(std::make_shared<StepRunner>(std::move(function), options)) {}

Tensors Compiled::operator()(const Tensors& inputs) const { return runner_->run(inputs); }

void Compiled::operator()(const Tensors& inputs, Tensors outputs) const {
  const Tensors results = runner_->run(inputs, outputs);
  if (results.size() != outputs.size())
    fail("the compiled function has {} outputs, not {}", results.size(), outputs.size());
  for (size_t i = 0; i < results.size(); ++i) {
    if (results[i].impl() != outputs[i].impl()) outputs[i].assign(results[i]);
  }
}

ForwardResult Compiled::forward(const Tensors& inputs, const Tensors& sources) const {
  auto [outputs, backward] = runner_->run_forward(inputs, sources);
  return {std::move(outputs), Backward(std::move(backward))};
}

StepPlan Compiled::plan(const std::vector<TensorType>& inputs, Device device) const {
  return plan(inputs, device, {});
}

StepPlan Compiled::plan(const std::vector<TensorType>& inputs, Device device,
                        const std::vector<int>& sources) const {
  const StepStats stats = runner_->plan(inputs, device, /*tunes=*/false, sources);
  return {.peak_bytes = stats.planned_bytes,
          .state_bytes = stats.capture_bytes,
          .saved_activation_bytes = stats.saved_activation_bytes,
          .untimed_convolutions = stats.untimed_problems,
          .kernels = stats.kernels,
          .arena_bytes = stats.arena_bytes,
          .arena_lower_bound_bytes = stats.arena_lower_bound,
          .recomputed_flops = stats.savings.recomputed_flops,
          .quantized_values = stats.savings.quantized_values,
          .swapped_bytes = stats.savings.swapped_bytes};
}

std::vector<TuningRecord> Compiled::prepare(const std::vector<TensorType>& inputs,
                                            Device device) const {
  runner_->prepare(inputs, device);
  return runner_->tuning();
}

}  // namespace tandem
