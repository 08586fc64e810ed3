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

  // Compiles the step for batches of so many rows, unless that is done. Throws OutOfMemory.
  void prepare(Task task, int64_t rows);
  // The step's sizes, with no kernel made, and none timed unless it `tunes`. Throws OverBudget.
  StepStats plan(Task task, int64_t rows, bool tunes);

  // Batch norm cannot train on one value for each channel, which a lone small image comes down to.
  bool can_train_on(int64_t rows);

  // Called once the step's work is queued, and before it is waited for.
  using Meanwhile = std::function<void()>;
  // Returns the loss before the update.
  float train(const Batch& batch, float learning_rate, const Meanwhile& meanwhile = {});
  // Returns the logits, row by row.
  std::vector<float> infer(const Batch& batch, const Meanwhile& meanwhile = {});

  Module& model() { return *model_; }
  const ModelState& state() const { return state_; }
  // Null if the weights are never updated.
  Sgd* optimizer() { return optimizer_ ? &*optimizer_ : nullptr; }
  int64_t batches_tracked() const { return batches_tracked_; }
  StepRunner& runner(Task task) { return task == Task::kTraining ? training_ : inference_; }

 private:
  Function step_of(Task task);
  // The model's inputs, and then the labels if the task trains.
  std::vector<TensorType> input_types(Task task, int64_t rows) const;
  // What a run on such batches holds on the device beside the step that is under way.
  int64_t bytes_beside(int64_t rows) const;
  void require_budget_kept() const;
  Tensor logits(TensorSpan inputs, Task task);
  Tensors training_step(TensorSpan inputs);
  Tensors inference_step(TensorSpan inputs);

  TrainOptions options_;
  const Workload& workload_;
  std::unique_ptr<Module> model_;
  ModelState state_;
  std::optional<Sgd> optimizer_;
  std::shared_ptr<Communicator> communicator_;
  int64_t batches_tracked_ = 0;
  StepRunner training_;
  StepRunner inference_;
  std::set<std::pair<Task, int64_t>> prepared_;
};

}  // namespace tandem
