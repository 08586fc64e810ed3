#pragma once

// The analyses as JSON text, for `--json` and for the pages. docs/formats.md lists the keys.

#include "profiler/analysis/diff.h"
#include "profiler/analysis/projection.h"
#include "profiler/analysis/selection.h"

namespace tandem::profiler {

// The analyses that are given only when asked for.
struct Extras {
  // For the roofline.
  std::optional<MachineLimits> limits;
  std::vector<Projection> projections;
  bool has_fusion = false;
};
std::string profile_json(const Profile& profile, const Query& query, const Extras& extras);
std::string diff_json(const Diff& diff);

// Every kernel, the time of each layer and phase, and the memory's timeline.
std::string page_json(const Profile& profile, const MachineLimits& limits);

// Such as "[8,64,56,56] [64] -> [8,64,56,56]".
std::string describe_shapes(const KernelRecord& kernel);

}  // namespace tandem::profiler
