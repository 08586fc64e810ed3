#pragma once

// Splits the gap between two profiles' steps. A gain is the first's time less the second's.

#include "profiler/analysis/causes.h"
#include "profiler/analysis/statistics.h"

namespace tandem::profiler {

struct DiffPart {
  std::string name;
  double first = 0;
  double second = 0;
  // Half the width of the gain's 95% interval.
  double reach = std::numeric_limits<double>::quiet_NaN();

  double gain() const { return first - second; }
  Estimate interval() const { return Estimate::around(gain(), reach); }
};

struct LayerDiff : DiffPart {
  std::array<double, kCauseNames.size()> gain_by_cause{};
};

struct Diff {
  DiffPart step;
  // Each of these two lists sums to `step`. The layers come with the largest change first.
  std::array<DiffPart, kCauseNames.size()> causes;
  std::vector<LayerDiff> layers;
  // Tuning and compiling.
  DiffPart startup;
  // After this many steps, the profile with the faster step is ahead in total. Empty if it is
  // ahead from the start.
  std::optional<double> payback_steps;
  std::vector<std::string> warnings;

  bool is_within_noise() const { return !std::isnan(step.reach) && !step.interval().excludes(0); }
};

// The intervals come from each run's stretches, and allow for `drift`: the fraction by which the
// runs' speeds may differ for no cause.
Diff diff_profiles(const Profile& first, const Profile& second, int layer_depth = 0,
                   double drift = kDriftBetweenRuns);

// The mean of the diffs of several rounds, in each of which both sides took turns. The intervals
// come from the rounds.
Diff mean_of_rounds(std::span<const Diff> rounds);

}  // namespace tandem::profiler
