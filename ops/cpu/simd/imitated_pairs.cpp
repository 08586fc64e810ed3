#include "ops/cpu/simd/imitated_pairs.h"

#include <array>
#include <bit>

#include "runtime/elements.h"
#include "runtime/types.h"

namespace tandem::simd::imitated {
namespace {

using Pair = std::array<BFloat16, 2>;

float pair_of(float first, float second) {
  return std::bit_cast<float>(Pair{BFloat16(first), BFloat16(second)});
}

float dot(float a, float b) {
  const auto left = std::bit_cast<Pair>(a);
  const auto right = std::bit_cast<Pair>(b);
  return static_cast<float>(left[0]) * static_cast<float>(right[0]) +
         static_cast<float>(left[1]) * static_cast<float>(right[1]);
}

}  // namespace

void pair_columns(const Move& m) {
  for (int64_t row = 0; row < m.rows; ++row) {
    const float* from = m.from + row * m.from_step;
    for (int64_t at = 0; at < round_up(m.columns, 2 * kLanes); at += 2)
      m.to[row * m.to_step + at / 2] = pair_of(from[at], from[at + 1]);
  }
}

void pair_rows(const Move& m) {
  for (int64_t row = 0; row < m.rows; row += 2) {
    const float* from = m.from + row * m.from_step;
    for (int64_t at = 0; at < round_up(m.columns, kLanes); ++at)
      m.to[row / 2 * m.to_step + at] =
          pair_of(from[at], row + 1 < m.rows ? from[m.from_step + at] : 0);
  }
}

void multiply(const Product& p) {
  const int64_t depth_step = p.is_transposed ? p.a_step : 1;
  for (int64_t row = 0; row < p.rows; ++row) {
    const float* a =
        p.a + (p.a_rows != nullptr ? p.a_rows[row] : row * (p.is_transposed ? 1 : p.a_step));
    float* c = p.c + (p.c_rows != nullptr ? p.c_rows[row] : row * p.c_step);
    for (int64_t column = 0; column < round_up(p.columns, kLanes); ++column) {
      float sum = p.accumulates ? c[column] : 0;
      for (const Segment& segment : p.segments) {
        for (int64_t i = 0; i < segment.depth; ++i)
          sum += dot(a[segment.a + i * depth_step], p.b[segment.b + i * p.b_step + column]);
      }
      c[column] = sum;
    }
  }
}

}  // namespace tandem::simd::imitated
