#include "ops/cpu/simd/winograd.h"

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/simd/winograd.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kWidth = hn::MaxLanes(Floats());

template <int kSize>
using Line = std::array<Vector, kSize>;

HWY_INLINE Vector times(float factor, Vector x) { return hn::Mul(hn::Set(Floats(), factor), x); }
// factor x + y
HWY_INLINE Vector madd(float factor, Vector x, Vector y) {
  return hn::MulAdd(hn::Set(Floats(), factor), x, y);
}

// Toom-Cook at 0, a, -a, b, -b and infinity. These a and b lose fewer digits than 1 and 2, at the
// same cost, and all their powers are exact.
struct LargeTiles {
  static constexpr const Scheme& kScheme = kLargeTiles;
  static constexpr float kA = 0.625F;
  static constexpr float kB = 1.5F;
  static constexpr float kAA = kA * kA;
  static constexpr float kBB = kB * kB;
  // For each point, one over the product of its distances to the others.
  static constexpr float kScale0 = 1 / (kAA * kBB);
  static constexpr float kScaleA = 1 / (2 * kAA * (kAA - kBB));
  static constexpr float kScaleB = 1 / (2 * kBB * (kBB - kAA));

  static HWY_INLINE Line<6> input(const Line<6>& d) {
    const Vector even_a = madd(-kBB, d[2], d[4]);
    const Vector odd_a = madd(-kBB, d[1], d[3]);
    const Vector even_b = madd(-kAA, d[2], d[4]);
    const Vector odd_b = madd(-kAA, d[1], d[3]);
    return {madd(-kAA, madd(-kBB, d[0], d[2]), even_a),
            madd(kA, odd_a, even_a),
            madd(-kA, odd_a, even_a),
            madd(kB, odd_b, even_b),
            madd(-kB, odd_b, even_b),
            madd(-kAA, odd_a, madd(-kBB, d[3], d[5]))};
  }
  static HWY_INLINE Line<4> output(const Line<6>& m) {
    const Vector even_a = m[1] + m[2];
    const Vector odd_a = m[1] - m[2];
    const Vector even_b = m[3] + m[4];
    const Vector odd_b = m[3] - m[4];
    return {m[0] + (even_a + even_b), madd(kA, odd_a, times(kB, odd_b)),
            madd(kAA, even_a, times(kBB, even_b)),
            madd(kAA * kA, odd_a, madd(kBB * kB, odd_b, m[5]))};
  }
  static HWY_INLINE Line<6> output_gradient(const Line<4>& y) {
    const Vector even_a = madd(kAA, y[2], y[0]);
    const Vector odd_a = madd(kAA, y[3], y[1]);
    const Vector even_b = madd(kBB, y[2], y[0]);
    const Vector odd_b = madd(kBB, y[3], y[1]);
    return {y[0],
            madd(kA, odd_a, even_a),
            madd(-kA, odd_a, even_a),
            madd(kB, odd_b, even_b),
            madd(-kB, odd_b, even_b),
            y[3]};
  }
  static HWY_INLINE Line<6> filter(const Line<3>& g) {
    const Vector even_a = times(kScaleA, madd(kAA, g[2], g[0]));
    const Vector even_b = times(kScaleB, madd(kBB, g[2], g[0]));
    return {times(kScale0, g[0]),
            madd(kScaleA * kA, g[1], even_a),
            madd(-kScaleA * kA, g[1], even_a),
            madd(kScaleB * kB, g[1], even_b),
            madd(-kScaleB * kB, g[1], even_b),
            g[2]};
  }
  static HWY_INLINE Line<3> filter_gradient(const Line<6>& u) {
    const Vector even_a = times(kScaleA, u[1] + u[2]);
    const Vector even_b = times(kScaleB, u[3] + u[4]);
    return {madd(kScale0, u[0], even_a + even_b),
            madd(kScaleA * kA, u[1] - u[2], times(kScaleB * kB, u[3] - u[4])),
            madd(kAA, even_a, madd(kBB, even_b, u[5]))};
  }
};

// At 0, 1, -1 and infinity.
struct SmallTiles {
  static constexpr const Scheme& kScheme = kSmallTiles;

  static HWY_INLINE Line<4> input(const Line<4>& d) {
    return {d[0] - d[2], d[1] + d[2], d[2] - d[1], d[3] - d[1]};
  }
  static HWY_INLINE Line<2> output(const Line<4>& m) {
    return {m[0] + (m[1] + m[2]), (m[1] - m[2]) + m[3]};
  }
  static HWY_INLINE Line<4> output_gradient(const Line<2>& y) {
    return {y[0], y[0] + y[1], y[0] - y[1], y[1]};
  }
  static HWY_INLINE Line<4> filter(const Line<3>& g) {
    const Vector even = times(0.5F, g[0] + g[2]);
    return {g[0], madd(0.5F, g[1], even), madd(-0.5F, g[1], even), g[2]};
  }
  static HWY_INLINE Line<3> filter_gradient(const Line<4>& u) {
    const Vector even = u[1] + u[2];
    return {madd(0.5F, even, u[0]), times(0.5F, u[1] - u[2]), madd(0.5F, even, u[3])};
  }
};

// F(4, 2) for the outer taps, at 0, 1, -1, 2 and infinity.
struct OuterTaps {
  static HWY_INLINE Line<5> input(const Line<5>& d) {
    const Vector inner = d[3] - d[1];
    return {madd(2, d[0] - d[2], inner), inner - (d[2] + d[1]), madd(3, d[1] - d[2], inner), inner,
            madd(-2, inner, d[4] - d[2])};
  }
  static HWY_INLINE Line<4> output(const Line<9>& m) {
    const Vector even = m[1] + m[2];
    const Vector odd = m[1] - m[2];
    return {m[0] + (even + m[3]), madd(2, m[3], odd), madd(4, m[3], even),
            madd(8, m[3], odd + m[4])};
  }
  static HWY_INLINE Line<6> filter(const Line<3>& g) {
    return {times(0.5F, g[0]),
            times(-0.5F, g[0] + g[2]),
            times(1 / 6.0F, g[2] - g[0]),
            times(1 / 6.0F, madd(2, g[2], g[0])),
            g[2],
            g[1]};
  }
  static HWY_INLINE Line<3> filter_gradient(const Line<6>& u) {
    return {madd(0.5F, u[0] - u[1], times(1 / 6.0F, u[3] - u[2])), u[5],
            madd(1 / 6.0F, madd(2, u[3], u[2]), madd(-0.5F, u[1], u[4]))};
  }
};

struct StrideTwo : OuterTaps {
  static constexpr const Scheme& kScheme = kStrideTwo;

  static HWY_INLINE Line<9> input(const Line<9>& d) {
    const Line<5> v = OuterTaps::input({d[0], d[2], d[4], d[6], d[8]});
    return {v[0], v[1], v[2], v[3], v[4], d[1], d[3], d[5], d[7]};
  }
  static HWY_INLINE Line<4> output(const Line<9>& m) {
    const Line<4> y = OuterTaps::output(m);
    return {y[0] + m[5], y[1] + m[6], y[2] + m[7], y[3] + m[8]};
  }
  static HWY_INLINE Line<9> output_gradient(const Line<4>& y) {
    const Vector even = y[0] + y[2];
    const Vector odd = y[1] + y[3];
    return {y[0], even + odd, even - odd, madd(2, madd(4, y[3], y[1]), madd(4, y[2], y[0])),
            y[3], y[0],       y[1],       y[2],
            y[3]};
  }
};

struct StrideTwoTransposed : OuterTaps {
  static constexpr const Scheme& kScheme = kStrideTwoTransposed;

  static HWY_INLINE Line<9> input(const Line<5>& d) {
    const Line<5> v = OuterTaps::input(d);
    return {v[0], v[1], v[2], v[3], v[4], d[0], d[1], d[2], d[3]};
  }
  static HWY_INLINE Line<8> output(const Line<9>& m) {
    const Line<4> y = OuterTaps::output(m);
    return {m[5], y[0], m[6], y[1], m[7], y[2], m[8], y[3]};
  }
};

// Applies a transform down the columns of a square, and then along its rows.
template <int kFrom, int kTo, Line<kTo> (*kTransform)(const Line<kFrom>&)>
HWY_INLINE void on_both_axes(const auto& from, const auto& to) {
  Line<kFrom> halfway[kTo];
#pragma GCC unroll 9
  for (int j = 0; j < kFrom; ++j) {
    Line<kFrom> column;
#pragma GCC unroll 9
    for (int i = 0; i < kFrom; ++i) column[i] = hn::LoadU(Floats(), from(i, j));
    const Line<kTo> results = kTransform(column);
#pragma GCC unroll 9
    for (int i = 0; i < kTo; ++i) halfway[i][j] = results[i];
  }
#pragma GCC unroll 9
  for (int i = 0; i < kTo; ++i) {
    const Line<kTo> results = kTransform(halfway[i]);
#pragma GCC unroll 9
    for (int j = 0; j < kTo; ++j) hn::StoreU(results[j], Floats(), to(i, j));
  }
}

template <class S, TileTransform kTransform>
HWY_NOINLINE void transform_run(const TileRun run) {
  constexpr int kPlanes = S::kScheme.planes;
  constexpr int kOutputs = S::kScheme.outputs;
  constexpr int kStep = kTransform == TileTransform::kInput ? S::kScheme.input_step : kOutputs;
  for (int64_t tile = 0; tile < run.tiles; ++tile) {
    const int32_t* places = run.places + tile * kPlanes * kPlanes;
    for (int64_t channel = 0; channel < run.channels; channel += kWidth) {
      float* pixels = run.pixels + tile * kStep * run.pixel_step + channel;
      float* planes = run.planes + channel;
      const auto pixel = [&](int i, int j) {
        return pixels + i * run.line_step + j * run.pixel_step;
      };
      const auto plane = [&](int i, int j) { return planes + places[i * kPlanes + j]; };
      if constexpr (kTransform == TileTransform::kInput) {
        on_both_axes<S::kScheme.inputs, kPlanes, S::input>(pixel, plane);
      } else if constexpr (kTransform == TileTransform::kOutput) {
        on_both_axes<kPlanes, kOutputs, S::output>(plane, pixel);
      } else {
        on_both_axes<kOutputs, kPlanes, S::output_gradient>(pixel, plane);
      }
    }
  }
}

void with_scheme(const Scheme& scheme, const auto& visit) {
  if (scheme.kind == Scheme::Kind::kLargeTiles) return visit(LargeTiles());
  if (scheme.kind == Scheme::Kind::kSmallTiles) return visit(SmallTiles());
  if (scheme.kind == Scheme::Kind::kStrideTwo) return visit(StrideTwo());
  visit(StrideTwoTransposed());
}

void tiles_in_target(const Scheme& scheme, TileTransform transform, const TileRun& run) {
  with_scheme(scheme, [&]<class S>(S) {
    using enum TileTransform;
    if (transform == kInput) return transform_run<S, kInput>(run);
    if (transform == kOutput) return transform_run<S, kOutput>(run);
    if constexpr (requires { &S::output_gradient; }) transform_run<S, kOutputGradient>(run);
  });
}

template <class S>
HWY_NOINLINE void transform_filter_with(bool is_gradient, const FilterRun run) {
  constexpr int kFilterPlanes = S::kScheme.filter_planes;
  for (int64_t at = 0; at < run.floats; at += kWidth) {
    const auto tap = [&](int i, int j) { return run.taps + (i * 3 + j) * run.tap_step + at; };
    const auto plane = [&](int i, int j) {
      return run.planes + (i * kFilterPlanes + j) * run.plane_step + at;
    };
    if (is_gradient) {
      on_both_axes<kFilterPlanes, 3, S::filter_gradient>(plane, tap);
    } else {
      on_both_axes<3, kFilterPlanes, S::filter>(tap, plane);
    }
  }
}

void filter_in_target(const Scheme& scheme, bool is_gradient, const FilterRun& run) {
  with_scheme(scheme, [&]<class S>(S) { transform_filter_with<S>(is_gradient, run); });
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(tiles_in_target);
HWY_EXPORT(filter_in_target);

void transform_tiles(const Scheme& scheme, TileTransform transform, const TileRun& run) {
  HWY_DYNAMIC_DISPATCH(tiles_in_target)(scheme, transform, run);
}
void transform_filter(const Scheme& scheme, const FilterRun& run) {
  HWY_DYNAMIC_DISPATCH(filter_in_target)(scheme, false, run);
}
void transform_filter_gradient(const Scheme& scheme, const FilterRun& run) {
  HWY_DYNAMIC_DISPATCH(filter_in_target)(scheme, true, run);
}

}  // namespace tandem::simd
#endif
