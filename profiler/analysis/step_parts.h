// The parts of a profile's step, in a form that adds up.
#pragma once

#include "profiler/profile.h"

namespace tandem::profiler {

struct StepParts {
  // For each kernel.
  std::vector<Stretch> kernels;
  double input_seconds = 0;
  double tail_seconds = 0;
  // What medians leave over, in a profile that has only those.
  double rest_seconds = 0;

  double total() const;
};

// Its total is the profile's step. Medians of the kernels would fall short of that, since a stall
// strikes each step but at another kernel. So these are means over the middle half of the
// stretches.
StepParts typical_parts(const Profile& profile);

// One for each stretch of the run.
std::vector<StepParts> parts_by_stretch(const Profile& profile);

}  // namespace tandem::profiler
