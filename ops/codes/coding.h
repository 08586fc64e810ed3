// How a quantised matrix lies in a pool of bytes. Its rows are the pixels of one sample after
// another, and its columns are channels.
//
// A group is 256 rows of one column. So a group's values share one scale, as in ActNN's NCHW
// tensors, and a vector works on several groups side by side.
//
//   at `header`           a SamplePlace for each sample
//                         the bf16 minimum of each group, as [groups, columns]
//                         their bf16 ranges, likewise
//   at a sample's offset  for each bit of its codes, lowest first, a plane with that bit of them
//   all
//
// With b bits, a code stands for minimum + code * range / (2^b - 1).
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstdint>

#include "runtime/types.h"

namespace tandem {

struct SamplePlace {
  // From the start of the pool.
  int64_t offset;
  int64_t bits;
};

struct Coding {
  static constexpr int64_t kGroupRows = 256;
  // The columns are a multiple of this.
  static constexpr int64_t kColumnStep = 16;
  static constexpr int kMostBits = 8;

  int64_t samples = 0;
  int64_t sample_rows = 0;
  int64_t columns = 0;
  int64_t header = 0;
  // Its share of the pool when the bits are spread evenly, which is what a profile counts.
  int64_t usual_bytes = 0;

  int64_t rows() const { return samples * sample_rows; }
  int64_t elements() const { return rows() * columns; }
  int64_t groups() const { return ceil_div(rows(), kGroupRows); }
  int64_t plane_bytes() const { return sample_rows * columns / 8; }
  int64_t minima() const {
    return header + round_up(samples * int64_t{sizeof(SamplePlace)}, kAlignment);
  }
  int64_t ranges() const { return minima() + groups() * columns * int64_t{sizeof(BFloat16)}; }
  int64_t end_of_header() const { return round_up(2 * ranges() - minima(), kAlignment); }
  bool operator==(const Coding&) const = default;
};

// What the host decides for one matrix before each step.
struct CodingControls {
  // Seeds its rounding. Only the lower 32 bits count.
  int64_t key;
  // Where its samples' planes start in the pool, and how many they have between them.
  int64_t offset;
  int64_t planes;
};

struct GroupBounds {
  BFloat16 minimum;
  BFloat16 range;

  // Any smaller range would make codes per unit overflow.
  static constexpr float kLeastRange = 0x1p-119F;

  // Rounds outwards, since clipping a value would bias it.
  static GroupBounds around(float low, float high) {
    const auto cut = [](float value, bool away_from_zero) {
      BFloat16 result;
      result.bits = (std::bit_cast<uint32_t>(value) + (away_from_zero ? 0xffffU : 0)) >> 16;
      return result;
    };
    const BFloat16 minimum = cut(low, low < 0);
    const float range = high - static_cast<float>(minimum);
    return {minimum, cut(range == 0 ? 0 : std::max(range, kLeastRange), true)};
  }
};

// The rounding's noise is a hash of the key plus the element's number, so it is the same on every
// device and for any number of threads. The constants are those of Chris Wellons's lowbias32.
inline constexpr std::array<uint32_t, 2> kNoiseFactors{0x7feb352dU, 0x846ca68bU};

// In [0, 1).
inline float rounding_noise(uint32_t number) {
  number = (number ^ number >> 16) * kNoiseFactors[0];
  number = (number ^ number >> 15) * kNoiseFactors[1];
  return static_cast<float>(number >> 8) * 0x1p-24F;
}

// These two define the format, one element at a time. Encoding needs the header to be written.
void encode_element(const Coding& coding, std::byte* pool, uint32_t key, int64_t element,
                    float value);
float decode_element(const Coding& coding, const std::byte* pool, int64_t element);

}  // namespace tandem
