#include "ops/cpu/simd/softmax.h"

#include <cmath>
#include <numbers>

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/softmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kWidth = hn::MaxLanes(Floats());

HWY_INLINE Vector all(float value) { return hn::Set(Floats(), value); }

// For x up to 0. What would be subnormal, and so slow, is 0.
HWY_INLINE Vector exp_of_negative(Vector x) {
  const hn::RebindToSigned<Floats> integers;
  // Adding this leaves a whole number in the lowest bits, with an exponent's bias.
  const Vector shifter = all(0x1.8p23F + 127);
  const Vector shifted = hn::MulAdd(x, all(std::numbers::log2e_v<float>), shifter);
  const Vector whole = shifted - shifter;
  const Vector rest =
      hn::MulAdd(whole, all(2.12194440e-4F), hn::MulAdd(whole, all(-0.693359375F), x));
  Vector sum = all(1.0F / 720);
#pragma GCC unroll 8
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    sum = hn::MulAdd(sum, rest, all(term));
  const Vector power = hn::BitCast(Floats(), hn::ShiftLeft<23>(hn::BitCast(integers, shifted)));
  return hn::IfThenZeroElse(x < all(-70), sum * power);
}

void softmax_in_target(float* scores, int64_t count, float scale, const float* mask,
                       bool zeroes_blind) {
  const Floats d;
  Vector largest = all(-INFINITY);
  for (int64_t at = 0; at < count; at += kWidth) {
    Vector x = hn::LoadU(d, scores + at) * all(scale);
    if (mask != nullptr) x += hn::LoadN(d, mask + at, count - at);
    if (count - at < kWidth) x = hn::IfThenElse(hn::FirstN(d, count - at), x, all(-INFINITY));
    largest = hn::Max(largest, x);
    hn::StoreU(x, d, scores + at);
  }
  const float top = hn::ReduceMax(d, largest);
  const Vector shift = all(top == -INFINITY ? 0 : top);
  Vector sums = hn::Zero(d);
  for (int64_t at = 0; at < count; at += kWidth) {
    const Vector power = exp_of_negative(hn::LoadU(d, scores + at) - shift);
    sums += power;
    hn::StoreU(power, d, scores + at);
  }
  const float sum = hn::ReduceSum(d, sums);
  const Vector factor = all(sum == 0 && zeroes_blind ? 0 : 1 / sum);
  for (int64_t at = 0; at < count; at += kWidth)
    hn::StoreU(hn::LoadU(d, scores + at) * factor, d, scores + at);
}

void softmax_gradient_in_target(float* gradients, const float* results, int64_t count,
                                float scale) {
  const Floats d;
  Vector sums = hn::Zero(d);
  for (int64_t at = 0; at < count; at += kWidth)
    sums = hn::MulAdd(hn::LoadN(d, gradients + at, count - at), hn::LoadU(d, results + at), sums);
  const Vector mean = hn::SumOfLanes(d, sums);
  for (int64_t at = 0; at < count; at += kWidth)
    hn::StoreU((hn::LoadU(d, gradients + at) - mean) * hn::LoadU(d, results + at) * all(scale), d,
               gradients + at);
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(softmax_in_target);
HWY_EXPORT(softmax_gradient_in_target);

void softmax(float* scores, int64_t count, float scale, const float* mask, bool zeroes_blind) {
  HWY_DYNAMIC_DISPATCH(softmax_in_target)(scores, count, scale, mask, zeroes_blind);
}
void softmax_gradient(float* gradients, const float* results, int64_t count, float scale) {
  HWY_DYNAMIC_DISPATCH(softmax_gradient_in_target)(gradients, results, count, scale);
}

}  // namespace tandem::simd
#endif
