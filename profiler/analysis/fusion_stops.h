// Where fusion stopped: each tensor that one kernel writes to memory and another reads back.
#pragma once

#include "profiler/analysis/selection.h"

namespace tandem::profiler {

struct StopReason {
  std::string name;
  std::string_view explanation;
};

struct FusionStop {
  const Operand* tensor;
  const KernelRecord* writer;
  const KernelRecord* reader;
  StopReason reason;
  // The read. The write goes to a reader in the backward pass if there is one, since that needs it
  // whatever is fused, and else to the first.
  double bytes;
};

struct StopTotal {
  StopReason reason;
  int64_t places = 0;
  double bytes = 0;
};

// Both lists have the most bytes first.
struct FusionStops {
  std::vector<FusionStop> places;
  std::vector<StopTotal> reasons;
  double bytes = 0;
  // All that the step's kernels read and write.
  double step_bytes = 0;
};

// Those of which the writer or the reader passes the query's filters. `top` cuts the places only.
FusionStops find_fusion_stops(const Profile& profile, const Query& query);

}  // namespace tandem::profiler
