#include "integration/training/feed.h"

#include <algorithm>

#include "ops/core/tensor_impl.h"
#include "runtime/error.h"
#include "runtime/random.h"
#include "runtime/types.h"

namespace tandem {
namespace {

constexpr int64_t kRandomEpochSteps = 10;

std::shared_ptr<const Split> choose_split(const Workload& workload, Task task) {
  if (!workload.dataset) return nullptr;
  const Dataset& dataset = *workload.dataset;
  return task == Task::kInference && dataset.validation ? dataset.validation : dataset.train;
}

int64_t count_steps(const TrainOptions& options, const Split* split) {
  if (split == nullptr) return options.max_epoch_steps.value_or(kRandomEpochSteps);
  const int64_t steps = ceil_div(split->size(), options.batch_size * options.ranks);
  return std::min(steps, options.max_epoch_steps.value_or(steps));
}

}  // namespace

Feed::Feed(const TrainOptions& options, const Workload& workload, Task task)
    : workload_(workload),
      device_(options.device),
      loader_options_{
          .role = task == Task::kTraining ? LoaderRole::kTraining : LoaderRole::kValidation,
          .batch_size = options.batch_size,
          .inputs = workload.inputs,
          .shuffle = workload.shuffles,
          .augment = options.augment,
          .skips_unreadable = !options.only_inference || !options.gives_answers,
          .seed = options.seed,
          .threads = options.loader_threads,
          .rank = options.rank,
          .ranks = options.ranks},
      split_(choose_split(workload, task)),
      steps_per_epoch_(count_steps(options, split_.get())) {}

int64_t Feed::rows(int64_t step) const {
  const int64_t most = loader_options_.batch_size;
  if (!split_) return most;
  const int64_t left = split_->size() - step % steps_per_epoch_ * most * loader_options_.ranks;
  return std::min(most, ceil_div(left, loader_options_.ranks));
}

Batch Feed::batch(int64_t step) {
  if (!split_) {
    if (!fixed_) fixed_ = random_batch();
    return *fixed_;
  }
  const bool is_ahead =
      std::exchange(ahead_, Ahead::kNothing) == Ahead::kCopying && step == loaded_step_;
  if (!is_ahead) load(step);
  Tensors inputs;
  for (const HostTensor& host : host_->inputs) {
    inputs.push_back(is_ahead ? stages_[inputs.size()].take()
                              : Tensor::from_memory(host.type, host.bytes.data(), device_));
  }
  Batch batch = make_batch(std::move(inputs), host_->labels, host_->real_rows);
  if (!target_of(device_).uses_host_memory && (step + 1) % steps_per_epoch_ != 0)
    reserve_stages(step + 1);
  return batch;
}

void Feed::reserve_stages(int64_t step) {
  const Fields& inputs = workload_.inputs;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (i == stages_.size()) stages_.emplace_back(device_, inputs[i].for_rows(rows(0)).bytes());
    stages_[i].reserve(inputs[i].for_rows(rows(step)));
  }
  ahead_ = Ahead::kReserved;
}

void Feed::copy_ahead() {
  if (ahead_ != Ahead::kReserved || interrupt_requested()) return;
  load(loaded_step_ + 1);
  for (size_t i = 0; i < stages_.size(); ++i) stages_[i].start_copy(host_->inputs[i].bytes.data());
  ahead_ = Ahead::kCopying;
}

void Feed::load(int64_t step) {
  if (!loader_) loader_ = std::make_unique<Loader>(split_, loader_options_);
  if (host_ == nullptr || step != loaded_step_ + 1 || step % steps_per_epoch_ == 0) {
    loader_->start(step / steps_per_epoch_, step % steps_per_epoch_);
  }
  host_ = loader_->next();
  loaded_step_ = step;
  TANDEM_CHECK(host_ != nullptr && std::ssize(host_->labels) == rows(step));
}

Batch Feed::make_batch(Tensors inputs, std::vector<int64_t> labels, int64_t real_rows) const {
  Tensor on_device =
      Tensor::from_memory({DType::kI64, {std::ssize(labels)}}, labels.data(), device_);
  for (size_t i = 0; i < inputs.size(); ++i)
    label_tensor(inputs[i], {workload_.inputs[i].name, Role::kInputs});
  label_tensor(on_device, {"labels", Role::kInputs});
  labels.resize(real_rows);
  return {std::move(inputs), std::move(on_device), std::move(labels)};
}

Batch Feed::random_batch() const {
  Random random{loader_options_.seed + loader_options_.rank};
  Tensors inputs = workload_.random_inputs(rows(0), random.bits(), device_);
  std::vector<int64_t> labels(rows(0));
  for (int64_t& label : labels) label = random.below(workload_.classes);
  return make_batch(std::move(inputs), std::move(labels), rows(0));
}

}  // namespace tandem
