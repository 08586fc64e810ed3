#include "ops/cpu/simd/product.h"

#include <algorithm>
#include <array>
#include <utility>

#include "ops/cpu/simd/imitated_pairs.h"
#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/product.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "ops/cpu/simd/tile_of_sums.h"

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

// A tile of c stays in registers: 24 of AVX-512's 32, and 12 of AVX2's 16.
constexpr int kMostVectors = kWidth == 16 ? 4 : 2;
constexpr int kUnroll = 4;
// The rows of b that stay in the first-level cache while all rows of a go by. Narrow tiles read b
// slowly enough for the second level, and gain more by storing their sums less often.
constexpr int64_t kSliceFloats = kWidth == 16 ? 5 << 10 : 16 << 10;

// What a tile's code knows of the product. With a `kStep`, that is the distance between the rows of
// all three matrices, so that every address is a constant away from one of three pointers.
template <bool kPaired, bool kTransposedA, int kKnownStep>
struct Form {
  static constexpr bool kIsPaired = kPaired;
  static constexpr bool kIsTransposed = kTransposedA;
  static constexpr int kStep = kKnownStep;

  static constexpr int most_rows(int vectors) {
    if (vectors == kMostVectors) return 6;
    // Otherwise each row's address takes a register.
    if (kStep == 0 && !kIsTransposed) return 8;
    return vectors == 1 ? (kWidth == 16 ? 16 : 12) : vectors == 2 ? 12 : 8;
  }
};

// A piece is fetched in each round in which adding `rate` to a counter carries.
struct Fetcher {
  const std::byte* const* next;
  const std::byte* const* end;
  uint32_t rate;
};

// Does `tiles` tiles of `kRows` rows, one below the other.
template <class F, int kRows, int kVectors>
HWY_NOINLINE void multiply_tiles(const Product& p, int64_t row, int64_t tiles, int64_t column,
                                 Fetcher& fetcher) {
  constexpr bool kHasRowPointers = F::kStep == 0 && !F::kIsTransposed;

  const Floats d;
  const int64_t a_step = !F::kIsTransposed ? 1 : F::kStep != 0 ? F::kStep : p.a_step;
  const int64_t a_row_step = F::kIsTransposed ? 1 : F::kStep != 0 ? F::kStep : p.a_step;
  const int64_t b_step = F::kStep != 0 ? F::kStep : p.b_step;
  const std::byte* const* piece = fetcher.next;
  const std::byte* const* const last_piece = fetcher.end;
  uint32_t rate = fetcher.rate;

  for (; tiles > 0; --tiles, row += kRows) {
    TileOfSums<kRows, kVectors> sums;
    const float* a_rows[kRows];
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
      if (kHasRowPointers)
        a_rows[r] = p.a + (p.a_rows != nullptr ? p.a_rows[row + r] : (row + r) * a_row_step);
    }

    uint32_t counter = UINT32_MAX;
    for (const Segment& segment : p.segments) {
      int64_t at = segment.a;
      const float* a = p.a + row * a_row_step + segment.a;
      const float* b = p.b + column + segment.b;
      const auto step = [&](int i) TANDEM_INLINED {
        Vector factors[kVectors];
#pragma GCC unroll 4
        for (int v = 0; v < kVectors; ++v) factors[v] = hn::LoadU(d, b + i * b_step + v * kWidth);
#pragma GCC unroll 16
        for (int r = 0; r < kRows; ++r) {
          const float& scalar =
              kHasRowPointers ? a_rows[r][at + i] : a[r * a_row_step + i * a_step];
#pragma GCC unroll 4
          for (int v = 0; v < kVectors; ++v) {
            if constexpr (kVectors == 1) {
              add_product<F::kIsPaired>(sums.at(r, v), scalar, factors[v]);
            } else {
              add_product<F::kIsPaired>(sums.at(r, v), hn::Set(d, scalar), factors[v]);
            }
          }
        }
      };
      const auto advance_a = [&](int steps) TANDEM_INLINED {
        at += steps;
        a += steps * a_step;
      };
      const float* const end = b + segment.depth * b_step;
      for (const float* const stop = end - (kUnroll - 1) * b_step; b < stop;
           b += kUnroll * b_step) {
        if (__builtin_add_overflow(counter, rate, &counter)) {
          const std::byte* lines = *piece++;
          if (piece == last_piece) rate = 0;
#pragma GCC unroll 4
          for (int line = 0; line < kPieceBytes; line += 64) __builtin_prefetch(lines + line, 0, 2);
        }
#pragma GCC unroll 4
        for (int i = 0; i < kUnroll; ++i) step(i);
        advance_a(kUnroll);
      }
      for (; b < end; b += b_step) {
        step(0);
        advance_a(1);
      }
    }

    const auto for_each_in_c = [&](const auto& visit) TANDEM_INLINED {
      float* const c = p.c + column;
      float* to = nullptr;
      sums.for_each([&](Vector& sum, int r, int v) TANDEM_INLINED {
        if (v == 0) {
          to = F::kStep != 0 ? c + row * F::kStep + r * F::kStep
                             : c + (p.c_rows != nullptr ? p.c_rows[row + r] : (row + r) * p.c_step);
        }
        visit(sum, to + v * kWidth);
      });
    };
    if (p.accumulates)
      for_each_in_c([](Vector& sum, const float* c) TANDEM_INLINED { sum += load(c); });
    if (const auto& [finish, pixel, channel] = p.destination; !F::kIsTransposed && finish) {
      sums.finish({finish, pixel + row, channel + column}, p.columns - column);
    } else {
      for_each_in_c([=](const Vector& sum, float* c) TANDEM_INLINED { hn::StoreU(sum, d, c); });
    }
  }
  fetcher.next = piece;
  fetcher.rate = rate;
}

// The rows are shared evenly among the tiles, since a thin last one would wait on its loads.
template <class F, int kVectors>
void multiply_columns(const Product& p, int64_t column, Fetcher& fetcher) {
  constexpr uint32_t kMostRows = F::most_rows(kVectors);
  static constexpr auto kByRows = []<int... kLess>(std::integer_sequence<int, kLess...>) {
    return std::array{multiply_tiles<F, kLess + 1, kVectors>...};
  }(std::make_integer_sequence<int, kMostRows>());

  const auto rows = static_cast<uint32_t>(p.rows);
  const uint32_t tiles = (rows + kMostRows - 1) / kMostRows;
  const uint32_t height = rows / tiles;
  const uint32_t taller = rows % tiles;
  if (taller > 0) kByRows[height](p, 0, taller, column, fetcher);
  kByRows[height - 1](p, taller * (height + 1), tiles - taller, column, fetcher);
}

template <class F, int kVectors>
void multiply_rest(const Product& p, int64_t column, Fetcher& fetcher) {
  if (p.columns - column > (kVectors - 1) * kWidth)
    return multiply_columns<F, kVectors>(p, column, fetcher);
  if constexpr (kVectors > 1) multiply_rest<F, kVectors - 1>(p, column, fetcher);
}

template <bool kIsPaired, bool kIsTransposed, int kStep>
bool multiply_with_step(const Product& p, Fetcher& fetcher) {
  if (p.a_rows != nullptr || p.c_rows != nullptr || p.a_step != kStep || p.b_step != kStep ||
      p.c_step != kStep || p.columns <= kStep - kWidth) {
    return false;
  }
  constexpr int kVectors = std::min(kStep / kWidth, kMostVectors);
  for (int64_t column = 0; column < p.columns; column += kVectors * kWidth) {
    multiply_columns<Form<kIsPaired, kIsTransposed, kStep>, kVectors>(p, column, fetcher);
  }
  return true;
}

template <bool kIsPaired, bool kIsTransposed>
void multiply_slice(const Product& p, Fetcher& fetcher) {
  if constexpr (kWidth >= 8) {
    if (multiply_with_step<kIsPaired, kIsTransposed, 64>(p, fetcher) ||
        multiply_with_step<kIsPaired, kIsTransposed, 32>(p, fetcher) ||
        multiply_with_step<kIsPaired, kIsTransposed, 16>(p, fetcher)) {
      return;
    }
  }
  for (int64_t column = 0; column < p.columns; column += kMostVectors * kWidth) {
    multiply_rest<Form<kIsPaired, kIsTransposed, 0>, kMostVectors>(p, column, fetcher);
  }
}

uint32_t fetch_rate(const Product& p) {
  if (p.ahead.empty()) return 0;
  int64_t depth = 0;
  for (const Segment& segment : p.segments) depth += segment.depth;
  const int64_t tile_floats =
      Form<false, false, 0>::most_rows(kMostVectors) * kMostVectors * kWidth;
  const double rounds = static_cast<double>(depth * p.rows * p.columns) / (kUnroll * tile_floats);
  return static_cast<uint32_t>(std::min(static_cast<double>(p.ahead.size()) / rounds, 1.0) *
                               UINT32_MAX);
}

int64_t multiply_in_target(const Product& p) {
  Fetcher fetcher{p.ahead.data(), p.ahead.data() + p.ahead.size(), fetch_rate(p)};
  constexpr bool kHasPairs = HWY_TARGET <= HWY_AVX3;
  const auto multiply =
      p.is_paired
          ? (p.is_transposed ? multiply_slice<kHasPairs, true> : multiply_slice<kHasPairs, false>)
          : (p.is_transposed ? multiply_slice<false, true> : multiply_slice<false, false>);
  Product slice = p;
  std::span<const Segment> left = p.segments;
  do {
    size_t count = 0;
    for (int64_t floats = 0; count < left.size(); ++count) {
      floats += left[count].depth * p.b_step;
      if (count > 0 && floats > kSliceFloats) break;
    }
    slice.segments = left.first(count);
    left = left.subspan(count);
    slice.destination = left.empty() ? p.destination : Destination();
    multiply(slice, fetcher);
    slice.accumulates = true;
  } while (!left.empty());
  return fetcher.next - p.ahead.data();
}

int64_t target_lanes() { return kWidth; }
const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(multiply_in_target);
HWY_EXPORT(target_lanes);
HWY_EXPORT(target_name);

int64_t multiply(const Product& product) {
  if (product.is_paired && imitated::is_on) {
    imitated::multiply(product);
    return 0;
  }
  return product.rows == 0 ? 0 : HWY_DYNAMIC_DISPATCH(multiply_in_target)(product);
}
int64_t vector_lanes() { return HWY_DYNAMIC_DISPATCH(target_lanes)(); }
std::string instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }
void rule_out_avx512() { hwy::DisableTargets(HWY_AVX3); }

}  // namespace tandem::simd
#endif
