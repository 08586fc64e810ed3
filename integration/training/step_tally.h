#pragma once

// What the ranks tell each other at the end of every step, so that all count and stop alike.

#include "integration/distributed/team.h"
#include "integration/training/progress.h"

namespace tandem {

struct StepTally {
  // Without the times.
  PassTotals totals;
  bool is_interrupted = false;
  double seconds = 0;
  // For each rank, how long the averaging of gradients held it up.
  std::vector<double> held_seconds;
};

// The totals are summed over the ranks, and the seconds are rank 0's.
StepTally tally_step(Team& team, const PassTotals& own, double seconds, double held_seconds);

// Throws Error unless the ranks' parameters have the same bits.
void require_same_weights(Team& team, const NamedTensors& parameters);

}  // namespace tandem
