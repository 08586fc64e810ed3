#include "ops/cpu/simd/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;

constexpr int kWidth = hn::MaxLanes(Floats());
// A tile of c stays in registers: 24 of AVX-512's 32, and 12 of AVX2's 16.
constexpr int kMostVectors = kWidth == 16 ? 4 : 2;
// A narrower tile is limited by the registers for its rows' addresses.
constexpr int kMostRows = 8;
constexpr int most_rows(int vectors) { return vectors == kMostVectors ? 6 : kMostRows; }
constexpr int kUnroll = 4;

// Walks the pieces to fetch in fixed point, so that the hot loop needs no branch for it.
struct Pace {
  static constexpr int kFractionBits = 16;
  const std::byte* const* pieces;
  uint64_t position;
  uint64_t step;
};

HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
  sum = hn::MulAdd(a, b, sum);
#if HWY_TARGET <= HWY_AVX2
  // Otherwise GCC moves the sums from register to register, and in the end to memory.
  asm("" : "+v"(sum.raw));
#endif
}

template <int kRows, int kVectors, bool kIsTransposed>
HWY_NOINLINE void multiply_tile(const Product& p, int64_t row, int64_t column, Pace& pace) {
  const Floats d;
  Vector sums[kRows][kVectors];
  const float* a[kRows];
  const auto c_row = [&](int r) {
    return p.c + column + (p.c_rows != nullptr ? p.c_rows[row + r] : (row + r) * p.c_step);
  };
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    a[r] = p.a + (kIsTransposed ? row + r : p.a_rows[row + r]);
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::Zero(d);
    }
  }

  const int64_t a_step = kIsTransposed ? p.a_step : 1;
  const int64_t b_step = p.b_step;
  const std::byte* const* const pieces = pace.pieces;
  const uint64_t pace_step = pace.step;
  uint64_t position = pace.position;
  for (const Segment& segment : p.segments) {
    int64_t at = segment.a;
    const float* b = p.b + column + segment.b;
    const auto step = [&](int ahead) __attribute__((always_inline)) {
      Vector factors[kVectors];
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, b + v * kWidth);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        const Vector scalar = hn::Set(d, a[r][at + ahead]);
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) add_product(sums[r][v], scalar, factors[v]);
      }
      b += b_step;
    };
    const float* const end = b + segment.depth * b_step;
    for (const float* const stop = end - (kUnroll - 1) * b_step; b < stop;) {
      const std::byte* piece = pieces[position >> Pace::kFractionBits];
      position += pace_step;
#pragma GCC unroll 4
      for (int i = 0; i < kUnroll; ++i) {
        __builtin_prefetch(piece + i * (kPieceBytes / kUnroll), 0, 2);
        step(kIsTransposed ? 0 : i);
        if (kIsTransposed) at += a_step;
      }
      if (!kIsTransposed) at += kUnroll;
    }
    for (; b < end; at += a_step) step(0);
  }
  pace.position = position;

  const bool accumulates = p.accumulates;
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
    float* c = c_row(r);
    if (accumulates) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) sums[r][v] += hn::LoadU(d, c + v * kWidth);
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) hn::StoreU(sums[r][v], d, c + v * kWidth);
  }
}

using TileFunction = void (*)(const Product&, int64_t, int64_t, Pace&);

template <bool kIsTransposed, int... kNumbers>
TileFunction tile_function(int64_t rows, int64_t vectors, std::integer_sequence<int, kNumbers...>) {
  static constexpr std::array<TileFunction, sizeof...(kNumbers)> kFunctions{
      multiply_tile<std::min(kNumbers % kMostRows + 1, most_rows(kNumbers / kMostRows + 1)),
                    kNumbers / kMostRows + 1, kIsTransposed>...};
  return kFunctions[(vectors - 1) * kMostRows + rows - 1];
}

TileFunction tile_function(const Product& p, int64_t rows, int64_t vectors) {
  constexpr std::make_integer_sequence<int, kMostRows * kMostVectors> kAll;
  return p.a_rows == nullptr ? tile_function<true>(rows, vectors, kAll)
                             : tile_function<false>(rows, vectors, kAll);
}

int64_t multiply_tiles(const Product& p) {
  const auto rows = static_cast<uint32_t>(p.rows);
  const auto vectors = static_cast<uint32_t>(p.columns + kWidth - 1) / kWidth;
  const uint32_t tile_rows = most_rows(static_cast<int>(std::min<uint32_t>(vectors, kMostVectors)));
  const uint32_t row_tiles = (rows + tile_rows - 1) / tile_rows;

  uint32_t rounds = 0;
  for (const Segment& segment : p.segments) rounds += segment.depth / kUnroll;
  rounds *= row_tiles * ((vectors + kMostVectors - 1) / kMostVectors);
  const uint32_t fetched = std::min<size_t>({p.ahead.size(), rounds, UINT16_MAX});
  const auto* idle = reinterpret_cast<const std::byte*>(&p);
  Pace pace{&idle, 0, 0};
  if (fetched > 0) pace = {p.ahead.data(), 0, (fetched << Pace::kFractionBits) / rounds};

  // The rows are shared evenly, since a thin last tile would wait on its loads.
  const uint32_t least_rows = rows / row_tiles;
  const uint32_t taller_tiles = rows % row_tiles;
  for (uint32_t vector = 0; vector < vectors; vector += kMostVectors) {
    const uint32_t count = std::min<uint32_t>(vectors - vector, kMostVectors);
    for (uint32_t tile = 0, row = 0; tile < row_tiles; ++tile) {
      const uint32_t height = least_rows + (tile < taller_tiles ? 1 : 0);
      tile_function(p, height, count)(p, row, vector * kWidth, pace);
      row += height;
    }
  }
  return fetched;
}

int64_t target_lanes() { return kWidth; }
const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(multiply_tiles);
HWY_EXPORT(target_lanes);
HWY_EXPORT(target_name);

int64_t multiply(const Product& product) {
  return product.rows == 0 ? 0 : HWY_DYNAMIC_DISPATCH(multiply_tiles)(product);
}
int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(target_lanes)(); }
std::string instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace tandem::simd
#endif
