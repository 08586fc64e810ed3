#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "integration/data/dataset.h"
#include "tandem/types.h"

namespace tandem {

enum class LoaderRole : uint8_t {
  // May shuffle. Another image stands in for one that cannot be read, so every row is real.
  kTraining,
  // Keeps the order and never augments. Each readable image is a real row exactly once.
  kValidation,
};

struct LoaderOptions {
  LoaderRole role = LoaderRole::kTraining;
  // For each rank.
  int64_t batch_size = 64;
  Fields inputs;
  // Empty if the loss needs none.
  std::optional<Field> labels = Field{"labels", {DType::kI64, {1}}};
  bool shuffle = true;
  bool augment = true;
  // False makes an image that cannot be read an error.
  bool skips_unreadable = true;
  uint64_t seed = 0;
  // 0 chooses from `cpu_threads()`.
  int threads = 0;
  // Rank r takes the r-th slice of each global batch. All ranks get the same steps and shapes.
  int rank = 0;
  int ranks = 1;
};

struct HostTensor {
  std::string name;
  TensorType type;
  std::vector<std::byte> bytes;
};

struct HostBatch {
  // The options' inputs and then their labels, with N rows.
  std::vector<HostTensor> tensors;
  // The first rows are real. Any others only keep the shape: zeros, which
  // must not count. Less than N only in validation, where it may be 0.
  int64_t real_rows = 0;
};

// Makes batches ahead on its own threads. A batch depends only on the data, the options, the epoch
// and the step, never on the threads, so a run can resume anywhere with the same bits.
class Loader {
 public:
  // Throws InputError for bad options, and OutOfMemory if the batches cannot fit.
  Loader(std::shared_ptr<const Split> split, const LoaderOptions& options);
  ~Loader();
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;

  int64_t steps_per_epoch() const;
  // Only the last step of an epoch may differ from the first, by being shorter.
  int64_t rows(int64_t step) const;

  // Starts to load an epoch from a step on, and drops what is left of the one before.
  void start(int64_t epoch, int64_t first_step = 0);
  // Null at the end of the epoch. The batch is valid until the next call of `next` or `start`.
  // Warns once about each unreadable image, and rethrows any other failure of the threads.
  const HostBatch* next();

  // The time spent in `next`, over all epochs.
  double wait_seconds() const;
  // How many different images could not be read, over all epochs.
  int64_t skipped_images() const;

 private:
  class Pipeline;
  std::unique_ptr<Pipeline> pipeline_;
};

}  // namespace tandem
