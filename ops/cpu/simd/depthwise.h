// The arithmetic of a depthwise convolution, in which each channel has a filter of its own.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "ops/cpu/simd/finish.h"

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

// The commonest filters slide along a line, so that a source pixel is loaded once for all the taps
// that meet it. Their taps are neighbours, and each window has at least one pixel of the source.
struct Slide {
  static constexpr int64_t kChannelsInChunk = 64;
  static bool has(int64_t taps, int64_t stride) {
    return ((taps == 3 || taps == 5) && stride <= 2) || (taps == 7 && stride == 1);
  }

  int64_t taps;
  int64_t stride;
  // Where the first window starts.
  int64_t first_column;
  int64_t source_width;
  int64_t target_width;
  // In elements: from one pixel of the source to the next, from one tap to the next, and from the
  // taps of `kChannelsInChunk` channels to those of the next so many.
  int64_t source_step;
  int64_t tap_step;
  int64_t chunk_step;
  bool is_source_bf16;
  // The images come from memory, so each tile fetches what the one below it will need.
  bool fetches_ahead;
};

// The lines of the source that one of the target needs, by the first and its taps.
struct SourceLines {
  TapOffset first;
  int64_t count;
};

// The target's lines follow one another.
void slide_filter(const Slide& slide, std::span<const SourceLines> lines, int64_t channels,
                  const void* source, const float* filter, const Destination& destination);
void filter_line(const DepthwiseLine& line, const float* source, const float* filter,
                 float* target);
// Adds to each tap of `filter` the products of the pixels that it joins.
void correlate_line(const DepthwiseLine& line, const float* source, const float* target,
                    float* filter);

}  // namespace tandem::simd
