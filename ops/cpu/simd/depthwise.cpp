#include "ops/cpu/simd/depthwise.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr int64_t kWidth = hn::MaxLanes(Floats());
// A tile's sums stay in registers, beside one tap of the filter.
constexpr int kMostVectors = kWidth == 16 ? 4 : 2;
constexpr int kMostPixels = 6;

template <int kPixels, int kVectors>
HWY_NOINLINE void filter_tile(const DepthwiseLine& line, const PixelRun& run, const float* source,
                              const float* filter, float* target) {
  const Floats d;
  Vector sums[kPixels][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kPixels * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);

  for (const TapOffset& down : line.line_taps) {
    for (const TapOffset& across : run.taps) {
      const float* from = source + down.source + across.source;
      Vector factors[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v)
        factors[v] = hn::LoadU(d, filter + down.filter + across.filter + v * kWidth);
#pragma GCC unroll 6
      for (int p = 0; p < kPixels; ++p, from += line.source_step) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v)
          sums[p][v] = hn::MulAdd(hn::LoadU(d, from + v * kWidth), factors[v], sums[p][v]);
      }
    }
  }
  const int64_t step = line.target_step;
#pragma GCC unroll 6
  for (int p = 0; p < kPixels; ++p) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[p][v], d, target + p * step + v * kWidth);
  }
}

template <int kVectors>
void filter_vectors(const DepthwiseLine& line, const float* source, const float* filter,
                    float* target) {
  static constexpr auto kByPixels = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{filter_tile<kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, kMostPixels>());

  for (const PixelRun& run : line.runs) {
    for (int64_t pixel = 0; pixel < run.pixels; pixel += kMostPixels) {
      kByPixels[std::min<int64_t>(kMostPixels, run.pixels - pixel) - 1](
          line, run, source + pixel * line.source_step, filter,
          target + run.target + pixel * line.target_step);
    }
  }
}

// A run is summed from zero, which rounds less than adding each product to the total. Several taps
// at once share the target's loads, and hide the latency of one another's sums.
template <int kTaps, int kVectors>
HWY_NOINLINE void correlate_taps(const DepthwiseLine& line, int64_t pixels, const TapOffset* taps,
                                 const float* source, const float* target, float* filter) {
  const Floats d;
  Vector sums[kTaps][kVectors];
#pragma GCC unroll 24
  for (int i = 0; i < kTaps * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(d);
  for (; pixels > 0; --pixels, source += line.source_step, target += line.target_step) {
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const Vector factor = hn::LoadU(d, target + v * kWidth);
#pragma GCC unroll 6
      for (int t = 0; t < kTaps; ++t)
        sums[t][v] =
            hn::MulAdd(hn::LoadU(d, source + taps[t].source + v * kWidth), factor, sums[t][v]);
    }
  }
#pragma GCC unroll 24
  for (int i = 0; i < kTaps * kVectors; ++i) {
    float* total = filter + taps[i / kVectors].filter + i % kVectors * kWidth;
    hn::StoreU(sums[i / kVectors][i % kVectors] + hn::LoadU(d, total), d, total);
  }
}

template <int kVectors>
void correlate_vectors(const DepthwiseLine& line, const float* source, const float* target,
                       float* filter) {
  static constexpr std::array kByTaps{correlate_taps<1, kVectors>, correlate_taps<2, kVectors>,
                                      correlate_taps<3, kVectors>, correlate_taps<4, kVectors>};
  for (const TapOffset& down : line.line_taps) {
    for (const PixelRun& run : line.runs) {
      for (size_t tap = 0; tap < run.taps.size(); tap += kByTaps.size()) {
        kByTaps[std::min(kByTaps.size(), run.taps.size() - tap) - 1](
            line, run.pixels, &run.taps[tap], source + down.source, target + run.target,
            filter + down.filter);
      }
    }
  }
}

// Calls `visit<vectors>(first channel)` until the channels are covered.
template <int kVectors = kMostVectors>
HWY_INLINE void for_each_group(int64_t channels, const auto& visit, int64_t first = 0) {
  for (; channels - first > (kVectors - 1) * kWidth; first += kVectors * kWidth)
    visit.template operator()<kVectors>(first);
  if constexpr (kVectors > 1) for_each_group<kVectors - 1>(channels, visit, first);
}

void filter_in_target(const DepthwiseLine& line, const float* source, const float* filter,
                      float* target) {
  for_each_group(line.channels, [&]<int kVectors>(int64_t first) {
    filter_vectors<kVectors>(line, source + first, filter + first, target + first);
  });
}

void correlate_in_target(const DepthwiseLine& line, const float* source, const float* target,
                         float* filter) {
  for_each_group(line.channels, [&]<int kVectors>(int64_t first) {
    correlate_vectors<kVectors>(line, source + first, target + first, filter + first);
  });
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(filter_in_target);
HWY_EXPORT(correlate_in_target);

void filter_line(const DepthwiseLine& line, const float* source, const float* filter,
                 float* target) {
  HWY_DYNAMIC_DISPATCH(filter_in_target)(line, source, filter, target);
}
void correlate_line(const DepthwiseLine& line, const float* source, const float* target,
                    float* filter) {
  HWY_DYNAMIC_DISPATCH(correlate_in_target)(line, source, target, filter);
}

}  // namespace tandem::simd
#endif
