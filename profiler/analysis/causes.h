// Says why each kernel's time may differ from that of the same work in another profile.
#pragma once

#include <array>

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
  kPrecision,
  kUnexplained,
};
inline constexpr std::array<std::string_view, 10> kCauseNames{
    "fusion",           "convolution algorithms",
    "layout copies",    "dispatch and allocation",
    "communication",    "waiting for a slow rank",
    "waiting for data", "saving memory",
    "precision",        "unexplained"};

struct CauseShare {
  Cause cause;
  double share;
};
// The shares sum to 1.
using CauseShares = std::vector<CauseShare>;

// For each kernel of `own`.
std::vector<CauseShares> find_causes(const Profile& own, const Profile& other);

}  // namespace tandem::profiler
