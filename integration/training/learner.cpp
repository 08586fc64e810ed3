#include "integration/training/learner.h"

#include <fmt/format.h>

#include <algorithm>
#include <functional>

#include "graph/compile/room.h"
#include "integration/training/weights.h"
#include "ops/core/gradient_buckets.h"
#include "ops/core/tensor_impl.h"
#include "runtime/random.h"
#include "runtime/scoped_value.h"

namespace tandem {
namespace {

CompileOptions compile_options(const TrainOptions& options) {
  CompileOptions compile = options.compile;
  compile.memory.seed = Random{options.seed, static_cast<uint64_t>(options.rank)}.bits();
  return compile;
}

}  // namespace

Learner::Learner(const TrainOptions& options, const Workload& workload, float branch_weight)
    : options_(options),
      workload_(workload),
      model_(workload.build({.seed = options.seed,
                             .device = options.device,
                             .update_statistics = options.track_bn_stats,
                             .branch_weight = branch_weight,
                             .noise_seed = compile_options(options).memory.seed})),
      state_(workload.state_of(*model_)),
      training_(step_of(Task::kTraining), compile_options(options)),
      inference_(step_of(Task::kInference), compile_options(options)) {
  for (StepRunner* runner : {&training_, &inference_}) {
    runner->split_over(options.split);
    runner->policy().pins = options.pins;
  }
  // Validation has no use for a pin of a gradient.
  inference_.policy().requires_pins = options.only_inference;
  if (workload.weights) batches_tracked_ = stored_batches_tracked(*workload.weights);
  if (!options.only_inference && state_.learned.empty())
    fail("{} has nothing to learn: name a tensor with --learn, or give --only-inference",
         options.model);
  if (options.run_step && !options.only_inference) {
    SgdOptions sgd = options.sgd;
    sgd.loss_scaling = options.dtype == DType::kF16;
    optimizer_.emplace(state_.learned, sgd);
  }
}

void Learner::prepare(Task task, int64_t rows) {
  if (prepared_.contains({task, rows})) return;
  runner(task).expect_bytes(bytes_beside(rows));
  runner(task).prepare(input_types(task, rows), options_.device);
  prepared_.emplace(task, rows);
}

StepStats Learner::plan(Task task, int64_t rows, bool tunes) {
  runner(task).expect_bytes(bytes_beside(rows));
  return runner(task).plan(input_types(task, rows), options_.device, tunes);
}

Function Learner::step_of(Task task) {
  return std::bind_front(
      task == Task::kTraining ? &Learner::training_step : &Learner::inference_step, this);
}

std::vector<TensorType> Learner::input_types(Task task, int64_t rows) const {
  std::vector<TensorType> types;
  types.reserve(workload_.inputs.size() + 1);
  for (const Field& input : workload_.inputs) types.push_back(input.for_rows(rows));
  if (task == Task::kTraining) types.emplace_back(DType::kI64, Shape{rows});
  return types;
}

int64_t Learner::bytes_beside(int64_t rows) const {
  // The learning rate, and the losses and quantisers' state of the other steps.
  constexpr int64_t kSmallTensors = 256 << 10;
  const bool validates = !options_.only_inference && options_.validate && options_.counts_epochs();
  const int64_t batch = rows * (bytes_in_row(workload_.inputs) + int64_t{sizeof(int64_t)});
  // Validation keeps its logits, for a short last batch too. Each task keeps its random batch, and
  // on a GPU the next batch of data arrives during a step.
  const int64_t logits = validates ? 2 * rows * workload_.classes * int64_t{sizeof(float)} : 0;
  const int64_t batches = !workload_.dataset                             ? int{validates}
                          : !target_of(options_.device).uses_host_memory ? 1 + int{validates}
                                                                         : 0;
  return kSmallTensors + logits + batches * batch;
}

bool Learner::can_train_on(int64_t rows) {
  StepRunner only_traced(step_of(Task::kTraining), {.eager = true});
  only_traced.policy().is_dry_run = true;
  try {
    only_traced.prepare(input_types(Task::kTraining, rows), options_.device);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

float Learner::train(const Batch& batch, float learning_rate, const Meanwhile& meanwhile) {
  if (optimizer_) optimizer_->set_learning_rate(learning_rate);
  Tensors inputs = batch.inputs;
  inputs.push_back(batch.labels);
  const Tensor loss = training_.run(inputs).front();
  require_budget_kept();
  if (options_.track_bn_stats) ++batches_tracked_;
  if (meanwhile) meanwhile();
  // The read is queued last, so it waits for the whole step.
  const float value = loss.item();
  workload_.require_no_fault(*model_);
  return value;
}

std::vector<float> Learner::infer(const Batch& batch, const Meanwhile& meanwhile) {
  const Tensor logits = inference_.run(batch.inputs).front();
  require_budget_kept();
  if (meanwhile) meanwhile();
  workload_.require_no_fault(*model_);
  return logits.values();
}

// Eager mode has only an estimate to go by, and may hold a tensor longer than its trace does.
void Learner::require_budget_kept() const {
  const std::optional<int64_t>& budget = options_.compile.memory.budget;
  const int64_t peak = options_.device.backend().allocator().stats().peak_in_use;
  if (budget && peak > *budget) throw OverBudget(*budget, peak, "as measured");
}

Tensor Learner::logits(TensorSpan inputs, Task task) {
  model_->set_training(task == Task::kTraining);
  const Autocast precision(options_.dtype);
  return cast(workload_.logits(*model_, inputs), DType::kF32);
}

Tensors Learner::training_step(TensorSpan inputs) {
  Tensor loss = logits(inputs.first(inputs.size() - 1), Task::kTraining);
  {
    const LayerName scope("loss");
    loss = cross_entropy(loss, inputs.back(), options_.label_smoothing);
  }
  const ScopedValue averaging(gradient_communicator(), communicator_);
  Tensors results{loss};
  if (optimizer_) {
    optimizer_->step(loss);
    return results;
  }
  // As results, the gradients are still computed: the passes would drop what nothing reads.
  Tensors parameters;
  for (const NamedTensor& parameter : state_.learned) parameters.push_back(parameter.tensor);
  std::ranges::copy_if(grad(loss, parameters), std::back_inserter(results), &Tensor::defined);
  return results;
}

Tensors Learner::inference_step(TensorSpan inputs) {
  const NoGrad no_grad;
  return {logits(inputs, Task::kInference)};
}

}  // namespace tandem
