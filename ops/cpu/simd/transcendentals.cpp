#include "ops/cpu/simd/transcendentals.h"

#include <array>
#include <limits>
#include <numbers>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/transcendentals.cpp"
#include <hwy/foreach_target.h>
// These must follow it.
#include <hwy/contrib/math/math-inl.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
using Limits = std::numeric_limits<float>;
constexpr int64_t kWidth = hn::MaxLanes(Floats());

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

// Highway's is valid up to 104, where the result has long been infinite.
HWY_INLINE Vector exp_of(Vector x) { return hn::Exp(Floats(), hn::Min(x, all(104))); }

// Highway's is valid for what is positive and finite.
HWY_INLINE Vector log_of(Vector x) {
  const Vector of_positive = hn::IfThenElse(hn::IsInf(x), x, hn::Log(Floats(), x));
  const Vector of_rest =
      hn::IfThenElse(hn::Eq(x, all(0)), all(-Limits::infinity()), all(Limits::quiet_NaN()));
  return hn::IfThenElse(hn::Gt(x, all(0)), of_positive, of_rest);
}

HWY_INLINE Vector tanh_of(Vector x) { return hn::Tanh(Floats(), x); }

// The constant term comes first.
template <size_t kTerms>
HWY_INLINE Vector polynomial(const std::array<float, kTerms>& terms, Vector x) {
  Vector sum = all(terms.back());
#pragma GCC unroll 16
  for (size_t i = 2; i <= kTerms; ++i) sum = hn::MulAdd(sum, x, all(terms[kTerms - i]));
  return sum;
}

// Highway has none. Below 1 it is Taylor's series, and beyond that Abramowitz and Stegun's 7.1.26.
HWY_INLINE Vector erf_of(Vector x) {
  static constexpr auto kSeries = [] {
    std::array<float, 11> terms{};
    double factor = 2 * std::numbers::inv_sqrtpi;
    for (int n = 0; n < std::ssize(terms); factor /= -++n)
      terms[n] = static_cast<float>(factor / (2 * n + 1));
    return terms;
  }();
  static constexpr std::array kTail{0.254829592F, -0.284496736F, 1.421413741F, -1.453152027F,
                                    1.061405429F};
  // From 4 on it rounds to 1, and subnormal numbers would be slow.
  const Vector size = hn::Min(hn::Abs(x), all(4));
  const Vector square = hn::Mul(size, size);
  const Vector t = hn::Div(all(1), hn::MulAdd(size, all(0.3275911F), all(1)));
  const Vector tail = hn::Mul(hn::Mul(t, polynomial(kTail, t)), exp_of(hn::Neg(square)));
  const Vector series = hn::Mul(size, polynomial(kSeries, square));
  return hn::CopySign(hn::IfThenElse(hn::Lt(size, all(1)), series, hn::Sub(all(1), tail)), x);
}

template <Vector (*kFunction)(Vector)>
void map_with(const float* from, float* to, int64_t count) {
  const Floats d;
  for (int64_t at = 0; at < count; at += kWidth) {
    const Vector x = hn::LoadN(d, from + at, count - at);
    hn::StoreN(hn::IfThenElse(hn::IsNaN(x), x, kFunction(x)), d, to + at, count - at);
  }
}

void map_in_target(Transcendental function, const float* from, float* to, int64_t count) {
  switch (function) {
    case Transcendental::kExp:
      return map_with<exp_of>(from, to, count);
    case Transcendental::kLog:
      return map_with<log_of>(from, to, count);
    case Transcendental::kTanh:
      return map_with<tanh_of>(from, to, count);
    case Transcendental::kErf:
      return map_with<erf_of>(from, to, count);
  }
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(map_in_target);

void map(Transcendental function, const float* from, float* to, int64_t count) {
  HWY_DYNAMIC_DISPATCH(map_in_target)(function, from, to, count);
}

}  // namespace tandem::simd
#endif
