// Cuts a forward pass into segments, of which the backward pass computes each again in its turn.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem {

// One kernel of the forward pass.
struct Link {
  // What a segment that starts here needs from before it.
  int64_t checkpoint = 0;
  // The part of that which stays in memory while later segments run.
  int64_t resident = 0;
  // What it makes for the backward pass.
  int64_t saved = 0;
  // All else that is live while it runs, or while the backward pass is at it.
  int64_t working = 0;
  double seconds = 0;
};

// Returns where each segment starts, from 0 on. The last is not computed again, and is as long as a
// peak of `most_bytes` allows. Empty if that is too little.
std::vector<size_t> cut_into_segments(std::span<const Link> chain, int64_t most_bytes);

// With one segment.
int64_t whole_peak(std::span<const Link> chain);
// To within a thousandth.
int64_t least_peak(std::span<const Link> chain);

}  // namespace tandem
