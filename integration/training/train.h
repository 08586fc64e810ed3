// The loop of `tandem train`.
#pragma once

#include <functional>

#include "integration/distributed/team.h"
#include "integration/training/options.h"
#include "integration/training/result.h"

namespace tandem {

// Epochs count from 1.
using EpochCallback =
    std::function<void(int64_t, const EpochTotals&, const Fields& inputs, const Objective&)>;

// Trains or infers, and writes the weights, logits and checkpoints that `options` asks for. A loss
// or a weight that is not finite ends the run, and leaves the last checkpoint as it is. An
// interrupt ends it after the step under way, with a checkpoint; before the first step, it throws
// Interrupted.
RunResult train(const TrainOptions& options, Team& team, const EpochCallback& finished_epoch);

}  // namespace tandem
