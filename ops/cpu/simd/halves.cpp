#include "ops/cpu/simd/halves.h"

#include <utility>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/halves.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Halves = hn::Rebind<uint16_t, Floats>;
constexpr int64_t kWidth = hn::MaxLanes(Floats());

// The lanes of a whole vector. Unlike a number, it lets the compiler leave out the masks.
struct Whole {};

template <class D>
HWY_INLINE hn::Vec<D> load(D d, const void* from, Whole /*count*/) {
  return hn::LoadU(d, static_cast<const hn::TFromD<D>*>(from));
}
template <class D>
HWY_INLINE hn::Vec<D> load(D d, const void* from, int64_t count) {
  return hn::LoadN(d, static_cast<const hn::TFromD<D>*>(from), count);
}
template <class D>
HWY_INLINE void store(hn::Vec<D> value, D d, void* to, Whole /*count*/) {
  hn::StoreU(value, d, static_cast<hn::TFromD<D>*>(to));
}
template <class D>
HWY_INLINE void store(hn::Vec<D> value, D d, void* to, int64_t count) {
  hn::StoreN(value, d, static_cast<hn::TFromD<D>*>(to), count);
}

HWY_INLINE hn::Vec<Words> words_at(const BFloat16* from, auto count) {
  return hn::PromoteTo(Words(), load(Halves(), from, count));
}
HWY_INLINE hn::Vec<Floats> floats_at(const BFloat16* from, auto count) {
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(words_at(from, count)));
}

// As `BFloat16` rounds.
HWY_INLINE hn::Vec<Halves> rounded(hn::Vec<Floats> value) {
  const Words d;
  const auto bits = hn::BitCast(d, value);
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(d, 1));
  const auto nearest =
      hn::IfThenElse(hn::RebindMask(d, hn::IsNaN(value)), hn::Or(bits, hn::Set(d, 0x400000)),
                     bits + hn::Set(d, 0x7fff) + odd);
  return hn::TruncateTo(Halves(), hn::ShiftRight<16>(nearest));
}

// Rows with no gaps between them are one row, which matters when they are shorter than a vector.
template <class M>
HWY_INLINE M joined(M m) {
  if (m.from_step == m.columns && m.to_step == m.columns) m.columns *= std::exchange(m.rows, 1);
  return m;
}

// Calls `visit(from, to, column, count)`.
template <int64_t kStep = kWidth, class M>
HWY_INLINE void for_each_vector(M m, const auto& visit) {
  const int64_t whole = m.columns / kStep * kStep;
  for (int64_t row = 0; row < m.rows; ++row, m.from += m.from_step, m.to += m.to_step) {
#pragma GCC unroll 4
    for (int64_t at = 0; at < whole; at += kStep) visit(m.from + at, m.to + at, at, Whole());
    if (whole < m.columns) visit(m.from + whole, m.to + whole, whole, m.columns - whole);
  }
}

void copy_halves_in_target(const MixedMove<BFloat16, BFloat16>& move) {
  const hn::ScalableTag<uint16_t> d;
  for_each_vector<hn::MaxLanes(d)>(joined(move),
                                   [&](const BFloat16* from, BFloat16* to, int64_t, auto count) {
                                     store(load(d, from, count), d, to, count);
                                   });
}

void widen_in_target(const MixedMove<BFloat16, float>& move) {
  for_each_vector(joined(move), [](const BFloat16* from, float* to, int64_t, auto count) {
    store(floats_at(from, count), Floats(), to, count);
  });
}

void narrow_in_target(const MixedMove<float, BFloat16>& move, const void* bias, DType bias_dtype) {
  for_each_vector(move, [=](const float* from, BFloat16* to, int64_t column, auto count) {
    auto value = load(Floats(), from, count);
    if (bias != nullptr) {
      value += bias_dtype == DType::kF32
                   ? load(Floats(), static_cast<const float*>(bias) + column, count)
                   : floats_at(static_cast<const BFloat16*>(bias) + column, count);
    }
    store(rounded(value), Halves(), to, count);
  });
}

void interleave_in_target(MixedMove<BFloat16, float> move, int64_t distance,
                          int64_t partnered_rows) {
  const int64_t rows = std::exchange(move.rows, partnered_rows);
  for_each_vector(move, [=](const BFloat16* from, float* to, int64_t, auto count) {
    const auto second = hn::ShiftLeft<16>(words_at(from + distance, count));
    store(hn::Or(words_at(from, count), second), Words(), to, Whole());
  });
  move.from += partnered_rows * move.from_step;
  move.to += partnered_rows * move.to_step;
  move.rows = rows - partnered_rows;
  for_each_vector(move, [](const BFloat16* from, float* to, int64_t, auto count) {
    store(words_at(from, count), Words(), to, Whole());
  });
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(copy_halves_in_target);
HWY_EXPORT(widen_in_target);
HWY_EXPORT(narrow_in_target);
HWY_EXPORT(interleave_in_target);

void copy_halves(const MixedMove<BFloat16, BFloat16>& move) {
  HWY_DYNAMIC_DISPATCH(copy_halves_in_target)(move);
}
void widen(const MixedMove<BFloat16, float>& move) { HWY_DYNAMIC_DISPATCH(widen_in_target)(move); }
void narrow(const MixedMove<float, BFloat16>& move, const void* bias, DType bias_dtype) {
  HWY_DYNAMIC_DISPATCH(narrow_in_target)(move, bias, bias_dtype);
}
void interleave(const MixedMove<BFloat16, float>& move, int64_t distance, int64_t partnered_rows) {
  HWY_DYNAMIC_DISPATCH(interleave_in_target)(move, distance, partnered_rows);
}

}  // namespace tandem::simd
#endif
