// The arithmetic of a depthwise convolution, in which each channel has a filter of its own.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace tandem::simd {

// Along the height or the width. A tap's place is the sum of the two. All distances are in floats.
struct TapOffset {
  int64_t source;
  int64_t filter;
};

// Evenly spaced pixels of a line, whose windows have the same taps inside the source.
struct PixelRun {
  int64_t target;
  int64_t pixels;
  // Of the first pixel.
  std::vector<TapOffset> taps;
};

// One line of the target. Its channels are taken in whole vectors.
struct DepthwiseLine {
  int64_t channels;
  std::span<const TapOffset> line_taps;
  std::span<const PixelRun> runs;
  // From one pixel of a run to the next.
  int64_t source_step;
  int64_t target_step;
};

void filter_line(const DepthwiseLine& line, const float* source, const float* filter,
                 float* target);
// Adds to each tap of `filter` the products of the pixels that it joins.
void correlate_line(const DepthwiseLine& line, const float* source, const float* target,
                    float* filter);

}  // namespace tandem::simd
