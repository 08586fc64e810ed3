#pragma once

#include <memory>
#include <optional>
#include <set>
#include <vector>

#include "integration/api/step_runner.h"
#include "integration/training/feed.h"

namespace tandem {

class Communicator;

// A model with its optimiser, and their steps of training and of inference in one mode.
class Learner {
 public:
  // Loads the workload's weights, if it has any. See ModelOptions for `branch_weight`.
  Learner(const TrainOptions& options, const Workload& workload, float branch_weight = 1);
  Learner(const Learner&) = delete;
  Learner& operator=(const Learner&) = delete;

  // Call it before the training step is compiled. Null is for a process alone.
  void average_gradients_with(std::shared_ptr<Communicator> communicator) {
    communicator_ = std::move(communicator);
  }

  // Call it before the inference step is compiled.
  void keep_predictions() { keeps_predictions_ = true; }
  // Compiles the step for batches of so many rows, unless that is done. Throws OutOfMemory.
  void prepare(Task task, int64_t rows);
  // The same for `accumulate`.
  void prepare_to_accumulate(int64_t rows);
  // The step's sizes, with no kernel made, and none timed unless it `tunes`. Throws OverBudget.
  StepStats plan(Task task, int64_t rows, bool tunes);
  // The predicted seconds of a training step that a dry run has prepared.
  double clock(int64_t rows, KernelClock& kernel_clock) {
    return training_.clock(input_types(rows), options_.device, kernel_clock);
  }

  // The batches and predictions that lie on the device beside the step that is under way.
  int64_t waiting_bytes(int64_t rows) const;

  // Batch norm cannot train on one value for each channel, which a lone small image comes down to.
  bool can_train_on(int64_t rows);

  // Called once the step's work is queued, and before it is waited for.
  using Meanwhile = std::function<void()>;
  // Returns the loss before the update.
  float train(const Batch& batch, float learning_rate, const Meanwhile& meanwhile = {});
  // The same, but it only keeps the gradients for the next `train`.
  float accumulate(const Batch& batch, const Meanwhile& meanwhile = {});
  struct Inferred {
    PassTotals totals;
    // Undefined without `keep_predictions`.
    Tensor predictions;
  };
  Inferred infer(const Batch& batch, const Meanwhile& meanwhile = {});

  Module& model() { return *model_; }
  const ModelState& state() const { return state_; }
  // Null if the weights are never updated.
  Optimizer* optimizer() { return optimizer_.get(); }
  int64_t batches_tracked() const { return batches_tracked_; }
  StepRunner& runner(Task task) { return task == Task::kTraining ? training_ : inference_; }

 private:
  Function step_of(Task task);
  // The model's inputs, and then any labels. One more scalar marks a step that only accumulates.
  std::vector<TensorType> input_types(int64_t rows) const;
  float run_training(const Tensors& inputs, const Meanwhile& meanwhile);
  // What a budget must leave room for.
  int64_t bytes_beside(int64_t rows) const;
  void require_budget_kept() const;
  Tensors outputs(TensorSpan inputs, Task task);
  Tensor labels_among(TensorSpan inputs) const;
  Tensors training_step(TensorSpan inputs);
  Tensors inference_step(TensorSpan inputs);

  TrainOptions options_;
  const Workload& workload_;
  std::unique_ptr<Module> model_;
  ModelState state_;
  std::unique_ptr<Optimizer> optimizer_;
  std::shared_ptr<Communicator> communicator_;
  int64_t batches_tracked_ = 0;
  bool keeps_predictions_ = false;
  StepRunner training_;
  StepRunner inference_;
  std::set<std::pair<Task, int64_t>> prepared_;
};

}  // namespace tandem
