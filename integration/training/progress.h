// How far a run has come, and what it has measured on the way.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace tandem {

// Sums over the steps of one pass of training or of validation.
struct PassTotals {
  int64_t images = 0;
  // What the loss and the hits are summed over: labels in validation, and samples in training.
  int64_t targets = 0;
  double loss_sum = 0;
  // Counted in validation only.
  int64_t top1_hits = 0;
  int64_t top5_hits = 0;
  // These leave out the warm-up. The seconds include the wait for data.
  int64_t timed_images = 0;
  double timed_seconds = 0;

  // Each is NaN when there is nothing to divide by.
  double loss() const;
  double top1() const;
  double top5() const;
  double images_per_second() const;

  // Adds all but the times.
  void add(const PassTotals& other);
};

struct EpochTotals {
  PassTotals training;
  PassTotals validation;
};

struct Progress {
  // The training steps taken so far, over all epochs and all resumed runs.
  int64_t step = 0;
  // Where a run of --run-iter steps began, and is to end.
  int64_t first_step = 0;
  std::optional<int64_t> end_step;
  // A run that counts steps has one epoch, once it has finished.
  std::vector<EpochTotals> epochs;
  // The training of the epoch under way.
  PassTotals unfinished;
};

}  // namespace tandem
