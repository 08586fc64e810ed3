#include "ops/cpu/simd/pairs.h"

#include "ops/cpu/simd/imitated_pairs.h"
#include "ops/cpu/simd/product.h"

namespace tandem::simd {
namespace {

using Floats [[gnu::vector_size(64), gnu::aligned(4), gnu::may_alias]] = float;
using Halves [[gnu::vector_size(64), gnu::aligned(4), gnu::may_alias]] = uint16_t;

#define TANDEM_WITH_PAIRS __attribute__((target("avx512f,avx512bw")))

TANDEM_WITH_PAIRS inline Halves narrowed(Floats low, Floats high) {
  Halves both;
  asm("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(low), "v"(high));
  return both;
}

TANDEM_WITH_PAIRS inline Floats floats_at(const float* from) {
  return *reinterpret_cast<const Floats*>(from);
}

TANDEM_WITH_PAIRS void narrow_columns(Move m) {
  for (int64_t row = 0; row < m.rows; ++row, m.from += m.from_step, m.to += m.to_step) {
    for (int64_t at = 0; at < m.columns; at += 2 * kLanes) {
      *reinterpret_cast<Halves*>(m.to + at / 2) =
          narrowed(floats_at(m.from + at), floats_at(m.from + at + kLanes));
    }
  }
}

TANDEM_WITH_PAIRS void narrow_rows(Move m) {
  for (int64_t row = 0; row < m.rows; row += 2, m.from += 2 * m.from_step, m.to += m.to_step) {
    const bool has_next = row + 1 < m.rows;
    for (int64_t at = 0; at < m.columns; at += kLanes) {
      const Halves both = narrowed(floats_at(m.from + at),
                                   has_next ? floats_at(m.from + m.from_step + at) : Floats{});
      *reinterpret_cast<Halves*>(m.to + at) =
          __builtin_shufflevector(both, both, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                  23, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31);
    }
  }
}

}  // namespace

bool multiplies_pairs() { return imitated::is_on || rounds_in_registers(); }
bool rounds_in_registers() {
  return !imitated::is_on && vector_lanes() == kLanes && __builtin_cpu_supports("avx512bf16") != 0;
}

void pair_columns(const Move& move) {
  imitated::is_on ? imitated::pair_columns(move) : narrow_columns(move);
}
void pair_rows(const Move& move) {
  imitated::is_on ? imitated::pair_rows(move) : narrow_rows(move);
}

}  // namespace tandem::simd
