// The loop of `tandem train`.
#pragma once

#include <string_view>

#include "integration/distributed/team.h"
#include "integration/training/options.h"
#include "integration/training/result.h"

namespace tandem {

class TrainListener {
 public:
  virtual ~TrainListener() = default;
  // `done` is in [0, 1], and reaches 1 when the activity ends.
  virtual void advanced(std::string_view activity, double done, std::string_view detail) = 0;
  // Epochs count from 1.
  virtual void finished_epoch(int64_t epoch, const EpochTotals& totals, const Fields& inputs) = 0;
};

// Trains or infers, and writes the weights, logits and checkpoints that `options` asks for. A loss
// or a weight that is not finite ends the run, and leaves the last checkpoint as it is. An
// interrupt ends it after the step under way, with a checkpoint; before the first step, it throws
// Interrupted.
RunResult train(const TrainOptions& options, Team& team, TrainListener& listener);

}  // namespace tandem
