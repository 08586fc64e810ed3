// Says which of two functions is faster. `run_command("compare", ...)` does so for two whole runs.
#pragma once

#include <functional>
#include <string>

#include "tandem/types.h"

namespace tandem {

struct SpeedUp {
  // The second function's speed over the first's, and its 95% interval.
  double value = 0;
  double low = 0;
  double high = 0;
  int64_t pairs = 0;
  // "same" if the interval lies within 2% of 1; else "faster" or "slower" if it excludes 1; else
  // "undecided".
  std::string verdict;
};

// After a warm-up, the two take turns for about this long, so that the machine's drift strikes both
// alike. Each call is timed until the device has finished it.
SpeedUp compare(const std::function<void()>& first, const std::function<void()>& second,
                double seconds = 60, Device device = {});

}  // namespace tandem
