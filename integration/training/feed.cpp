#include "integration/training/feed.h"

#include <algorithm>

#include "ops/tensor_impl.h"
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
          .image_size = workload.image_size,
          .augment = options.augment,
          .seed = options.seed,
          .threads = options.loader_threads,
          .rank = options.rank,
          .ranks = options.ranks},
      split_(choose_split(workload, task)),
      steps_per_epoch_(count_steps(options, split_.get())) {}

TensorType Feed::image_type(int64_t step) const {
  const int64_t rows = loader_options_.batch_size;
  if (!split_) return workload_.image_type(rows);
  const int64_t left = split_->size() - step % steps_per_epoch_ * rows * loader_options_.ranks;
  return workload_.image_type(std::min(rows, ceil_div(left, loader_options_.ranks)));
}

Batch Feed::batch(int64_t step) {
  if (!split_) {
    if (!fixed_) fixed_ = random_batch();
    return *fixed_;
  }
  const bool is_ahead =
      std::exchange(ahead_, Ahead::kNothing) == Ahead::kCopying && step == loaded_step_;
  if (!is_ahead) load(step);
  Batch batch =
      make_batch(is_ahead ? stage_->take()
                          : Tensor::from_memory(host_->image_type, host_->images.data(), device_),
                 host_->labels, host_->real_rows);
  if (is_gpu(device_) && (step + 1) % steps_per_epoch_ != 0) {
    if (!stage_) stage_ = std::make_unique<ImageStage>(device_, image_type(0).bytes());
    stage_->reserve(image_type(step + 1));
    ahead_ = Ahead::kReserved;
  }
  return batch;
}

void Feed::copy_ahead() {
  if (ahead_ != Ahead::kReserved || interrupt_requested()) return;
  load(loaded_step_ + 1);
  stage_->start_copy(host_->images.data());
  ahead_ = Ahead::kCopying;
}

void Feed::load(int64_t step) {
  if (!loader_) loader_ = std::make_unique<Loader>(split_, loader_options_);
  if (host_ == nullptr || step != loaded_step_ + 1 || step % steps_per_epoch_ == 0) {
    loader_->start(step / steps_per_epoch_, step % steps_per_epoch_);
  }
  host_ = loader_->next();
  loaded_step_ = step;
  TANDEM_CHECK(host_ != nullptr && host_->image_type == image_type(step));
}

Batch Feed::make_batch(Tensor images, std::vector<int64_t> labels, int64_t real_rows) const {
  Tensor on_device =
      Tensor::from_memory({DType::kI64, {std::ssize(labels)}}, labels.data(), device_);
  label_tensor(images, {"images", Role::kInputs});
  label_tensor(on_device, {"labels", Role::kInputs});
  labels.resize(real_rows);
  return {std::move(images), std::move(on_device), std::move(labels)};
}

Batch Feed::random_batch() const {
  Random random{loader_options_.seed + loader_options_.rank};
  const TensorType type = image_type(0);
  Tensor images = workload_.random_images(type.dim(0), random.bits(), device_);
  std::vector<int64_t> labels(type.dim(0));
  for (int64_t& label : labels) label = random.below(workload_.classes);
  return make_batch(std::move(images), std::move(labels), type.dim(0));
}

}  // namespace tandem
