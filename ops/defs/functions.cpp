#include "ops/defs/functions.h"

#include <cmath>
#include <numbers>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/reduce.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
constexpr double kInverseRootOfPi = std::numbers::inv_sqrtpi;
// Up to this, a whole power is a few products.
constexpr double kLargestUnrolledPower = 8;

Scalar larger(Scalar a, Scalar b) { return a.call(ScalarFn::kMax, b); }

Tensors abs_vjp(const Saved& s, const Tensor& dy) {
  const Tensor zero = scalar(0, dy);
  return {dy * (greater(s.inputs[0], zero) - greater(zero, s.inputs[0]))};
}
constexpr ElemwiseRule kAbs{
    .name = "abs",
    .compute = [](const Scalars& in) { return magnitude(in[0]); },
    .vjp = abs_vjp,
    .saved_inputs = operands(0),
    .takes_integers = true,
};

// The remainder moves with the dividend, and against the divisor once for each time that it fits.
Tensors remainder_vjp(const Saved& s, const Tensor& dy) {
  const auto of_divisor = [&] { return dy * ((s.outputs[0] - s.inputs[0]) / s.inputs[1]); };
  return {dy, if_needed(s, 1, of_divisor)};
}
constexpr ElemwiseRule kRemainder{
    .name = "remainder",
    .compute = binary<ScalarFn::kRem>,
    .vjp = remainder_vjp,
    .saved_inputs = operands(0, 1),
    .saves_output = true,
    .is_expensive = true,
    .takes_integers = true,
};

constexpr ElemwiseRule kAnd{
    .name = "and", .compute = [](const Scalars& in) { return in[0] & in[1]; }, .gives_bool = true};
constexpr ElemwiseRule kOr{
    .name = "or", .compute = [](const Scalars& in) { return in[0] | in[1]; }, .gives_bool = true};
constexpr ElemwiseRule kNot{
    .name = "not", .compute = [](const Scalars& in) { return !in[0]; }, .gives_bool = true};

constexpr ElemwiseRule kFloor{
    .name = "floor",
    .compute = unary<ScalarFn::kFloor>,
    .vjp = [](const Saved&, const Tensor&) { return Tensors(1); },
};

Scalar nearest_whole(const Scalars& in) {
  const Scalar below = in[0].call(ScalarFn::kFloor);
  const Scalar rest = in[0] - below;
  const Scalar is_odd = below * 0.5 > (below * 0.5).call(ScalarFn::kFloor);
  return select((rest > rest.constant(0.5)) | (is_zero(rest + -0.5) & is_odd), below + 1, below);
}
constexpr ElemwiseRule kRound{.name = "round", .compute = nearest_whole, .vjp = kFloor.vjp};

constexpr ElemwiseRule kBitAnd{
    .name = "bit_and", .compute = binary<ScalarFn::kBitAnd>, .takes_integers = true};

Tensors erf_vjp(const Saved& s, const Tensor& dy) {
  return {dy * (exp(-(s.inputs[0] * s.inputs[0])) * scalar_like(2 * kInverseRootOfPi, dy))};
}
constexpr ElemwiseRule kErf{
    .name = "erf",
    .compute = unary<ScalarFn::kErf>,
    .vjp = erf_vjp,
    .saved_inputs = operands(0),
    .is_expensive = true,
};

// The limits at a zero exponent and at a zero base are zero, where the formulas give NaN.
Tensors power_vjp(const Saved& s, const Tensor& dy) {
  const Tensor& base = s.inputs[0];
  const Tensor& exponent = s.inputs[1];
  const Tensor zero = scalar(0, dy);
  const auto of_base = [&] {
    return where(equal(exponent, zero), zero, dy * exponent * pow(base, exponent - 1));
  };
  const auto of_exponent = [&] {
    return where(equal(base, zero), zero, dy * s.outputs[0] * log(base));
  };
  return {if_needed(s, 0, of_base), if_needed(s, 1, of_exponent)};
}
constexpr ElemwiseRule kPow{
    .name = "pow",
    .compute = binary<ScalarFn::kPow>,
    .vjp = power_vjp,
    .saved_inputs = operands(0, 1),
    .saves_output = true,
    .is_expensive = true,
    .takes_integers = true,
};

constexpr ElemwiseRule kSigmoid{
    .name = "sigmoid",
    .compute =
        [](const Scalars& in) { return in[0].constant(1) / ((-in[0]).call(ScalarFn::kExp) + 1); },
    .vjp = [](const Saved& s,
              const Tensor& dy) { return Tensors{dy * (s.outputs[0] * (1 - s.outputs[0]))}; },
    .saves_output = true,
    .is_expensive = true,
};

// Adding 1 rounds a small term away, so the logarithm is scaled by the share that survived.
Scalar softplus_at(const Scalars& in) {
  const Scalar term = (-magnitude(in[0])).call(ScalarFn::kExp);
  const Scalar survived = term + 1 + -1;
  const Scalar tail = (term + 1).call(ScalarFn::kLog) * (term / survived);
  return larger(in[0], in[0].constant(0)) + select(is_zero(survived), term, tail);
}
constexpr ElemwiseRule kSoftplus{
    .name = "softplus",
    .compute = softplus_at,
    .vjp = [](const Saved& s, const Tensor& dy) { return Tensors{dy * sigmoid(s.inputs[0])}; },
    .saved_inputs = operands(0),
    .is_expensive = true,
};

// The normal distribution's tail is Abramowitz and Stegun's 26.2.17, which shares the density's
// exponential. Its error is below 1e-7.
Scalar gelu_slope(Scalar x) {
  const Scalar density = (x * x * -0.5).call(ScalarFn::kExp) * (kRootOfHalf * kInverseRootOfPi);
  const Scalar t = x.constant(1) / (magnitude(x) * 0.2316419 + 1);
  Scalar series = t * 1.330274429;
  for (const double term : {-1.821255978, 1.781477937, -0.356563782, 0.319381530})
    series = (series + term) * t;
  const Scalar tail = density * series;
  return select(x > x.constant(0), x.constant(1) - tail, tail) + x * density;
}
constexpr ElemwiseRule kGeluGrad{
    .name = "gelu_grad",
    .compute = [](const Scalars& in) { return gelu_slope(in[0]) * in[1]; },
    .is_expensive = true,
};
Tensors gelu_vjp(const Saved& s, const Tensor& dy) {
  const Tensor& x = s.inputs[0];
  if (x.dtype() != DType::kF64) return {call(kGeluGrad, {x, dy})};
  const Tensor density = exp(x * x * -0.5F) * scalar_like(kRootOfHalf * kInverseRootOfPi, x);
  return {dy * ((erf(x * scalar_like(kRootOfHalf, x)) + 1) * 0.5F + x * density)};
}
constexpr ElemwiseRule kGelu{
    .name = "gelu",
    .compute =
        [](const Scalars& in) {
          return in[0] * 0.5F * ((in[0] * kRootOfHalf).call(ScalarFn::kErf) + 1);
        },
    .vjp = gelu_vjp,
    .saved_inputs = operands(0),
    .is_expensive = true,
};

// Its operands are the output, the bounds and the output's gradient.
constexpr ElemwiseRule kClampGrad{
    .name = "clamp_grad",
    .compute =
        [](const Scalars& in) {
          return select((in[0] > in[1]) & (in[2] > in[0]), in[3], in[0].constant(0));
        },
};
Tensors clamp_vjp(const Saved& s, const Tensor& dy) {
  return {call(kClampGrad, {s.outputs[0], s.inputs[1], s.inputs[2], dy})};
}
constexpr ElemwiseRule kClamp{
    .name = "clamp",
    .compute =
        [](const Scalars& in) {
          const Scalar raised = select(in[1] > in[0], in[1], in[0]);
          return select(raised > in[2], in[2], raised);
        },
    .vjp = clamp_vjp,
    .saved_inputs = operands(1, 2),
    .saves_output = true,
    .takes_integers = true,
};

// Takes x, its mean and its inverse deviation. The gradient of x counts what they owe to it, so
// that nothing of the size of x is saved but itself.
struct Standardize {
  static constexpr std::string_view kName = "standardize";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap, .saved_inputs = operands(0, 1, 2)};
  std::vector<int> axes;

  static void fields(auto& self, auto&& visit) { visit("axes", self.axes); }
  Types infer(TypeSpan in) const { return {in[0].with(in[1].dtype())}; }
  Scalars compute(ScalarBuilder&, const Scalars& in) const { return {(in[0] - in[1]) * in[2]}; }
  Tensors vjp(const Saved& saved, TensorSpan dy) const {
    // Apart from the forward op, so that no pass takes one for the other and keeps its result.
    const Tensor standard = (saved.inputs[0] - saved.inputs[1]) * saved.inputs[2];
    const Tensor shift = mean(dy[0], axes, KeepDims::kYes);
    const Tensor slope = mean(dy[0] * standard, axes, KeepDims::kYes);
    return {(dy[0] - shift - standard * slope) * saved.inputs[2]};
  }
};

}  // namespace

Tensor abs(const Tensor& x) { return call(kAbs, {x}); }
Tensor floor(const Tensor& x) { return call(kFloor, {x}); }
Tensor round(const Tensor& x) { return call(kRound, {x}); }
Tensor erf(const Tensor& x) { return call(kErf, {x}); }
Tensor remainder(const Tensor& a, const Tensor& b) { return call(kRemainder, {a, b}); }
Tensor logical_and(const Tensor& a, const Tensor& b) { return call(kAnd, {a, b}); }
Tensor logical_or(const Tensor& a, const Tensor& b) { return call(kOr, {a, b}); }
Tensor logical_not(const Tensor& x) { return call(kNot, {x}); }

Tensor bit_and(const Tensor& a, const Tensor& b) {
  if (!is_integer(a.dtype())) fail("bit_and: {} is not an integer tensor", a.type());
  return call(kBitAnd, {a, b});
}

Number lowest_of(DType dtype) {
  if (is_float(dtype)) return {dtype, -INFINITY};
  return {dtype,
          is_integer(dtype) && !is_unsigned(dtype) ? uint64_t{1} << (8 * size_of(dtype) - 1) : 0};
}

Tensor mirrored(const Tensor& x) { return is_integer(x.dtype()) ? scalar_like(-1, x) - x : -x; }
Tensor minimum(const Tensor& a, const Tensor& b) {
  return mirrored(maximum(mirrored(a), mirrored(b)));
}

Tensor pow(const Tensor& base, const Tensor& exponent) { return call(kPow, {base, exponent}); }

Tensor pow(const Tensor& base, double exponent) {
  if (exponent == 0.5) return sqrt(base);
  if (exponent != std::floor(exponent) || exponent < 1 || exponent > kLargestUnrolledPower) {
    return pow(base, scalar_like(exponent, base));
  }
  Tensor product = base;
  for (int factors = 1; factors < static_cast<int>(exponent); ++factors) product = product * base;
  return product;
}

Tensor sigmoid(const Tensor& x) { return call(kSigmoid, {x}); }
Tensor softplus(const Tensor& x) { return call(kSoftplus, {x}); }
Tensor gelu(const Tensor& x) { return call(kGelu, {x}); }

Tensor clamp(const Tensor& x, Number low, Number high) {
  // The gradient finds the clamped outputs by their being equal to a bound.
  const auto bound = [&](Number value) {
    return filled({scalar_type(x.dtype()), {}}, value.to(x.dtype()), x.device());
  };
  return call(kClamp, {x, bound(low), bound(high)});
}

Tensor softmax(const Tensor& x, int axis) {
  require_axis("softmax", x.type(), axis);
  const Tensor powers = exp(x - max(x.detach(), {axis}, KeepDims::kYes));
  return powers / sum(powers, {axis}, KeepDims::kYes);
}

Tensor standardize(const Tensor& x, const std::vector<int>& axes, float epsilon) {
  const Tensor given = x.detach();
  const Tensor centre = mean(given, axes, KeepDims::kYes);
  // In one pass the variance is summed in f64, which is not wide enough for doubles themselves.
  const Tensor variance = x.dtype() == DType::kF64
                              ? mean((given - centre) * (given - centre), axes, KeepDims::kYes)
                              : apply_one(Reduce{Reducer::kVariance, axes}, {given});
  return apply_one(Standardize{axes}, {x, centre, 1 / sqrt(variance + epsilon)});
}

}  // namespace tandem
