#pragma once

// Splits the gap between two profiles' steps. A gain is the first's time less the second's.

#include "profiler/profile.h"

namespace tandem::profiler {

enum class Cause : uint8_t {
  kFusion,
  kConvolutionAlgorithms,
  kLayoutCopies,
  kDispatch,
  kCommunication,
  kSlowRank,
  kData,
  kSavingMemory,
  kUnexplained,
};
inline constexpr std::array<std::string_view, 9> kCauseNames{
    "fusion",        "convolution algorithms",  "layout copies",    "dispatch and allocation",
    "communication", "waiting for a slow rank", "waiting for data", "saving memory",
    "unexplained"};

struct DiffPart {
  std::string name;
  double first = 0;
  double second = 0;

  double gain() const { return first - second; }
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
  // Whether the two profiles' ranges of step times overlap.
  bool is_within_noise = false;
  std::vector<std::string> warnings;
};

Diff diff_profiles(const Profile& first, const Profile& second, int layer_depth = 0);

}  // namespace tandem::profiler
