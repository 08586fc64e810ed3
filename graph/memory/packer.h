// Places blocks of memory so that those in use at the same time do not overlap.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem {

// In use from step `first` to step `last`, both included.
struct Interval {
  int32_t first = 0;
  int32_t last = 0;
  int64_t bytes = 0;
};

struct Packing {
  std::vector<int64_t> offsets;
  int64_t bytes = 0;
  int64_t crossing_bytes = 0;
};

// The most bytes in use at one step. No packing is smaller.
int64_t peak_bytes(std::span<const Interval> intervals);

// Offsets are sums of sizes, so they are as aligned as the sizes are.
Packing pack(std::span<const Interval> intervals);

// The same, but those in use both before `cut` and at it fill the first `crossing_bytes`, and no
// other lies partly there.
Packing pack_across(std::span<const Interval> intervals, int32_t cut);

// Shares nothing with `pack`, so that it can check it.
bool has_overlap(std::span<const Interval> intervals, std::span<const int64_t> offsets);

}  // namespace tandem
