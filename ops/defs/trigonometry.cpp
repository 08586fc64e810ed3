#include "ops/defs/trigonometry.h"

#include <array>
#include <numbers>

#include "ops/defs/elemwise.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// 1 / 2 pi in pieces of 29 bits, so that each one's product with an f32 is exact in f64.
constexpr std::array kTurnsInRadian{0x1.45f306dp-3,  0x1.9391054p-32,  0x1.4fe13abp-61,
                                    0x1.d1f534dp-90, 0x1.b81b6c5p-119, 0x1.5993c4p-150,
                                    0x1.c820ff2p-177};

Scalar off_whole(Scalar x) { return x - (x + 0.5).call(ScalarFn::kFloor); }

// The angle in turns, less some whole ones. It takes only the 24 highest bits of a double.
Scalar turns_of(Scalar radians) {
  const Scalar x = radians.to(DType::kF32).to(DType::kF64);
  Scalar turns = x.constant(0);
  for (const double piece : kTurnsInRadian) turns = turns + off_whole(x * piece);
  return turns;
}
constexpr ElemwiseRule kTurns{.name = "turns",
                              .compute = [](const Scalars& in) { return turns_of(in[0]); },
                              .is_expensive = true};

// The operands of a sine or a cosine: the angle and, for a double, the turns of its lower bits.
Tensors angle_of(const Tensor& x) {
  if (x.dtype() != DType::kF64) return {x};
  const auto lower_bits = [](const Tensor& y) {
    return y - cast(cast(y, DType::kF32), DType::kF64);
  };
  const Tensor rest = lower_bits(x.detach());
  return {x, call(kTurns, {rest}) + call(kTurns, {lower_bits(rest)})};
}

template <bool kIsCosine>
Scalar sine_at(const Scalars& in) {
  const bool is_double = in.size() > 1;
  const Scalar turns = off_whole(is_double ? turns_of(in[0]) + in[1] : turns_of(in[0]));
  const Scalar quarter = turns.constant(0.25);
  const Scalar half = select(turns > quarter, turns.constant(0.5), turns.constant(-0.5));
  const Scalar folded = kIsCosine ? quarter - magnitude(turns)
                                  : select(magnitude(turns) > quarter, half - turns, turns);
  // Taylor's series, within a quarter turn.
  const Scalar angle = folded * (2 * std::numbers::pi);
  const Scalar square = angle * angle;
  Scalar series = angle.constant(1);
  for (int power = is_double ? 21 : 13; power > 1; power -= 2)
    series = series * square * (-1.0 / (power * (power - 1))) + 1;
  return series * angle;
}

// Halving the angle twice leaves a tangent below 0.2, where the series is short.
Scalar arc_tangent(Scalar x) {
  const Scalar one = x.constant(1);
  const Scalar is_steep = magnitude(x) > one;
  Scalar tangent = select(is_steep, one / magnitude(x), magnitude(x));
  for (int halving = 0; halving < 2; ++halving)
    tangent = tangent / ((tangent * tangent + 1).call(ScalarFn::kSqrt) + 1);
  Scalar series = x.constant(0);
  for (int power = 21; power > 0; power -= 2)
    series = x.constant(4.0 / power) - series * (tangent * tangent);
  const Scalar angle =
      select(is_steep, x.constant(std::numbers::pi / 2) - series * tangent, series * tangent);
  return select(x.constant(0) > x, -angle, angle);
}

// Adding 1 rounds a small term away, so the logarithm is scaled by the share that survived.
Scalar log_of_one_plus(Scalar x) {
  const Scalar survived = x + 1 + -1;
  const Scalar logarithm = (x + 1).call(ScalarFn::kLog);
  return select(is_zero(survived), x,
                select(x > x.constant(1), logarithm, logarithm * (x / survived)));
}

Scalar root_of(Scalar x) { return x.call(ScalarFn::kSqrt); }
Scalar one_minus(Scalar x) { return x.constant(1) - x; }

Scalar arc_sine(Scalar x) { return arc_tangent(x / root_of(one_minus(x) * (x + 1))); }
Scalar arc_cosine(Scalar x) { return arc_tangent(root_of(one_minus(x) / (x + 1))) * 2; }

// The exponential of the whole would overflow before the result does.
Scalar hyperbolic_cosine(Scalar x) {
  const Scalar root = (magnitude(x) * 0.5).call(ScalarFn::kExp);
  return root * 0.5 * root + x.constant(0.5) / root / root;
}
Scalar hyperbolic_sine(Scalar x) { return x.call(ScalarFn::kTanh) * hyperbolic_cosine(x); }

Scalar area_sine(Scalar x) {
  const Scalar inverse = x.constant(1) / magnitude(x);
  const Scalar area =
      log_of_one_plus(magnitude(x) + magnitude(x) / (inverse + root_of(inverse * inverse + 1)));
  return select(x.constant(0) > x, -area, area);
}
Scalar area_cosine(Scalar x) { return log_of_one_plus(x + -1 + root_of(x + -1) * root_of(x + 1)); }
Scalar area_tangent(Scalar x) { return (log_of_one_plus(x) - log_of_one_plus(-x)) * 0.5; }

template <Scalar (*kFunction)(Scalar)>
Scalar in_doubles(const Scalars& in) {
  return kFunction(in[0].to(DType::kF64));
}

template <Tensor (*kSlope)(const Tensor&)>
constexpr ElemwiseRule with_slope(std::string_view name, Scalar (*compute)(const Scalars&)) {
  return {.name = name,
          .compute = compute,
          .vjp = [](const Saved& s, const Tensor& dy) { return Tensors{dy * kSlope(s.inputs[0])}; },
          .saved_inputs = operands(0),
          .is_expensive = true};
}

Tensor slope_of_cos(const Tensor& x) { return -sin(x); }
Tensor slope_of_asin(const Tensor& x) { return 1 / sqrt((1 - x) * (1 + x)); }
Tensor slope_of_acos(const Tensor& x) { return -slope_of_asin(x); }
Tensor slope_of_atan(const Tensor& x) { return 1 / (x * x + 1); }
Tensor slope_of_asinh(const Tensor& x) { return 1 / sqrt(x * x + 1); }
Tensor slope_of_acosh(const Tensor& x) { return 1 / sqrt((x - 1) * (x + 1)); }
Tensor slope_of_atanh(const Tensor& x) { return 1 / ((1 - x) * (1 + x)); }

constexpr ElemwiseRule kSin = with_slope<cos>("sin", sine_at<false>);
constexpr ElemwiseRule kCos = with_slope<slope_of_cos>("cos", sine_at<true>);
constexpr ElemwiseRule kAsin = with_slope<slope_of_asin>("asin", in_doubles<arc_sine>);
constexpr ElemwiseRule kAcos = with_slope<slope_of_acos>("acos", in_doubles<arc_cosine>);
constexpr ElemwiseRule kAtan = with_slope<slope_of_atan>("atan", in_doubles<arc_tangent>);
constexpr ElemwiseRule kSinh = with_slope<cosh>("sinh", in_doubles<hyperbolic_sine>);
constexpr ElemwiseRule kCosh = with_slope<sinh>("cosh", in_doubles<hyperbolic_cosine>);
constexpr ElemwiseRule kAsinh = with_slope<slope_of_asinh>("asinh", in_doubles<area_sine>);
constexpr ElemwiseRule kAcosh = with_slope<slope_of_acosh>("acosh", in_doubles<area_cosine>);
constexpr ElemwiseRule kAtanh = with_slope<slope_of_atanh>("atanh", in_doubles<area_tangent>);

}  // namespace

Tensor sin(const Tensor& x) { return call(kSin, angle_of(x)); }
Tensor cos(const Tensor& x) { return call(kCos, angle_of(x)); }
Tensor tan(const Tensor& x) {
  const Tensor sine = sin(x);
  return sine / cos(x);
}
Tensor asin(const Tensor& x) { return call(kAsin, {x}); }
Tensor acos(const Tensor& x) { return call(kAcos, {x}); }
Tensor atan(const Tensor& x) { return call(kAtan, {x}); }
Tensor sinh(const Tensor& x) { return call(kSinh, {x}); }
Tensor cosh(const Tensor& x) { return call(kCosh, {x}); }
Tensor asinh(const Tensor& x) { return call(kAsinh, {x}); }
Tensor acosh(const Tensor& x) { return call(kAcosh, {x}); }
Tensor atanh(const Tensor& x) { return call(kAtanh, {x}); }

}  // namespace tandem
