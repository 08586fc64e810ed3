#include "ops/cpu/simd/depthwise.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/depthwise.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/cpu/simd/tile_of_sums.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

// A tile's sums stay in registers, beside one tap of the filter.
constexpr int kMostVectors = kWidth == 16 ? 4 : 2;
constexpr int kMostPixels = 6;
constexpr uint32_t kMostSliding = 8;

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

struct SlidingTask {
  const Slide& slide;
  std::span<const SourceLines> lines;
  const void* source;
  const float* filter;
  const Destination& destination;
  int64_t channels;
};

template <int kTaps, int kStride, int kPixels, int kVectors>
HWY_INLINE void add_windows(TileOfSums<kPixels, kVectors>& sums, const Slide& slide,
                            const SourceLines& lines, const auto* source, const float* filter,
                            int64_t column, Edge edge) {
  constexpr int kSpan = (kPixels - 1) * kStride + kTaps;
  const int64_t start = slide.first_column + column * kStride;
  const int64_t step = slide.source_step;
  const int64_t first_inside = -start;
  const int64_t first_beyond = slide.source_width - start;
  TapOffset down = lines.first;
  for (int64_t left = lines.count; left > 0; --left) {
    Vector factors[kTaps][kVectors];
#pragma GCC unroll 14
    for (int i = 0; i < kTaps * kVectors; ++i) {
      factors[i / kVectors][i % kVectors] =
          load(filter + down.filter + i / kVectors * slide.tap_step + i % kVectors * kWidth);
    }
    int64_t offset = down.source + start * step;
#pragma GCC unroll 20
    for (int at = 0; at < kSpan; ++at, offset += step) {
      // Left alone, GCC works out every pixel's address beforehand, and keeps them in memory.
      asm("" : "+r"(offset));
      if ((at < kTaps - 1 && at < first_inside) || (at > kSpan - kTaps && at >= first_beyond))
        continue;
#pragma GCC unroll 2
      for (int v = 0; v < kVectors; ++v) {
        const Vector value = sums.load_from_row(source + offset, v, edge);
#pragma GCC unroll 8
        for (int p = 0; p < kPixels; ++p) {
          if (const int tap = at - p * kStride; tap >= 0 && tap < kTaps)
            add_product<false>(sums.at(p, v), value, factors[tap][v]);
        }
      }
    }
    down = {down.source + slide.source_width * step, down.filter + kTaps * slide.tap_step};
  }
}

template <int kPixels, int kVectors>
HWY_INLINE void slide_tile(const SlidingTask& task, int64_t line, int64_t column, int64_t channel) {
  const Slide& slide = task.slide;
  const SourceLines& lines = task.lines[line];
  const float* filter = task.filter + channel / Slide::kChannelsInChunk * slide.chunk_step +
                        channel % Slide::kChannelsInChunk;
  TileOfSums<kPixels, kVectors> sums;
  const Edge edge = sums.edge_for(task.channels - channel);
  const auto add_from = [&](const auto* source) TANDEM_INLINED {
    if (slide.taps == 3 && slide.stride == 1)
      return add_windows<3, 1>(sums, slide, lines, source, filter, column, edge);
    if (slide.taps == 3) return add_windows<3, 2>(sums, slide, lines, source, filter, column, edge);
    if (slide.taps == 7) return add_windows<7, 1>(sums, slide, lines, source, filter, column, edge);
    if (slide.stride == 1)
      return add_windows<5, 1>(sums, slide, lines, source, filter, column, edge);
    add_windows<5, 2>(sums, slide, lines, source, filter, column, edge);
  };
  if (slide.is_source_bf16) {
    add_from(static_cast<const Half*>(task.source) + channel);
  } else {
    add_from(static_cast<const float*>(task.source) + channel);
  }
  const Destination& first = task.destination;
  sums.finish(
      {first.finish, first.pixel + line * slide.target_width + column, first.channel + channel},
      task.channels - channel);
}

// Goes down the lines, so that those which their windows share are still in the first-level cache.
template <int kPixels, int kVectors>
HWY_NOINLINE void slide_down(const SlidingTask& task, int64_t column, int64_t first, int64_t end) {
  for (int64_t line = 0; line < std::ssize(task.lines); ++line) {
    for (int64_t channel = first; channel < end; channel += kVectors * kWidth)
      slide_tile<kPixels, kVectors>(task, line, column, channel);
  }
}

template <int kVectors>
void slide_columns(const SlidingTask& task, int64_t column, uint32_t pixels, int64_t first,
                   int64_t end) {
  static constexpr auto kByPixels = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{slide_down<kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, kMostSliding>());
  if (first < end) kByPixels[pixels - 1](task, column, first, end);
}

void fetch_next_line(const SlidingTask& task, int64_t column, int64_t pixels) {
  constexpr int64_t kLineBytes = 64;
  const auto fetch = [&](const void* image, int64_t first, int64_t count, int64_t step,
                         bool is_bf16) {
    const int64_t size = is_bf16 ? sizeof(Half) : sizeof(float);
    for (int64_t pixel = 0; pixel < count; ++pixel) {
      const std::byte* start = static_cast<const std::byte*>(image) + (first + pixel * step) * size;
      for (int64_t at = 0; at < task.channels * size; at += kLineBytes)
        __builtin_prefetch(start + at, 0, 2);
    }
  };
  const Slide& slide = task.slide;
  const SourceLines& last = task.lines.back();
  for (int64_t line = last.count; line < last.count + slide.stride; ++line) {
    fetch(
        task.source,
        last.first.source + (line * slide.source_width + column * slide.stride) * slide.source_step,
        pixels * slide.stride, slide.source_step, slide.is_source_bf16);
  }
  const auto& [finish, pixel, channel] = task.destination;
  fetch(
      finish->target,
      (pixel + std::ssize(task.lines) * slide.target_width + column) * finish->pixel_step + channel,
      pixels, finish->pixel_step, finish->target_elements == Finish::Elements::kBF16);
}

void slide_in_target(const Slide& slide, std::span<const SourceLines> lines, int64_t channels,
                     const void* source, const float* filter, const Destination& destination) {
  const SlidingTask task{slide, lines, source, filter, destination, channels};
  const int64_t end = (channels + kWidth - 1) / kWidth * kWidth;
  // AVX2 has registers for just one vector of each pixel.
  const int64_t in_twos = kWidth == 16 ? end - end % (2 * kWidth) : 0;
  const auto width = static_cast<uint32_t>(slide.target_width);
  const uint32_t tiles = (width + kMostSliding - 1) / kMostSliding;
  for (uint32_t tile = 0, column = 0; tile < tiles; ++tile) {
    const uint32_t pixels = width / tiles + (tile < width % tiles ? 1 : 0);
    if (slide.fetches_ahead) fetch_next_line(task, column, pixels);
    if constexpr (kWidth == 16) slide_columns<2>(task, column, pixels, 0, in_twos);
    if constexpr (kWidth >= 8) slide_columns<1>(task, column, pixels, in_twos, end);
    column += pixels;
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

HWY_EXPORT(slide_in_target);
HWY_EXPORT(filter_in_target);
HWY_EXPORT(correlate_in_target);

void slide_filter(const Slide& slide, std::span<const SourceLines> lines, int64_t channels,
                  const void* source, const float* filter, const Destination& destination) {
  HWY_DYNAMIC_DISPATCH(slide_in_target)(slide, lines, channels, source, filter, destination);
}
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
