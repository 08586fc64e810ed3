// Sums that stay in registers, and the steps of a `Finish` on them. Highway includes this file once
// for each instruction set.
#if defined(TANDEM_TILE_OF_SUMS_H) == defined(HWY_TARGET_TOGGLE)
#ifdef TANDEM_TILE_OF_SUMS_H
#undef TANDEM_TILE_OF_SUMS_H
#else
#define TANDEM_TILE_OF_SUMS_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <span>

#include "ops/cpu/simd/finish.h"

// A lambda that is called would take the sums out of their registers.
#define TANDEM_INLINED __attribute__((always_inline))

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Vector = hn::Vec<Floats>;
inline constexpr int kWidth = hn::MaxLanes(Floats());

// The bits of a bf16.
using Half = uint16_t;

HWY_INLINE Vector load(const float* from) { return hn::LoadU(Floats(), from); }

#if HWY_TARGET <= HWY_AVX3

// The lanes of a row's last vector that lie within the channels.
using Edge = __mmask16;
HWY_INLINE Edge edge_of(int64_t channels) { return (1U << std::min<int64_t>(channels, 16)) - 1; }

// One permutation, where extending and shifting are two steps.
HWY_INLINE Vector widened(__m256i halves) {
  const __m512i places = hn::ShiftLeft<16>(hn::Iota(hn::RebindToUnsigned<Floats>(), 0)).raw;
  return {_mm512_castsi512_ps(
      _mm512_maskz_permutexvar_epi16(0xaaaaaaaa, places, _mm512_castsi256_si512(halves)))};
}
HWY_INLINE __m256i narrowed(Vector value) {
  __m256i halves;
  asm volatile("vcvtneps2bf16 %1, %0" : "=v"(halves) : "v"(value.raw));
  return halves;
}
HWY_INLINE Vector rounded(Vector value) { return widened(narrowed(value)); }

HWY_INLINE Vector load(const Half* from) { return widened(_mm256_loadu_epi16(from)); }
HWY_INLINE Vector load(const Half* from, Edge edge) {
  return widened(_mm256_maskz_loadu_epi16(edge, from));
}
HWY_INLINE Vector load(const float* from, Edge edge) { return {_mm512_maskz_loadu_ps(edge, from)}; }

HWY_INLINE void store(Vector value, float* to, Edge edge) {
  _mm512_mask_storeu_ps(to, edge, value.raw);
}
HWY_INLINE void store(Vector value, Half* to, Edge edge) {
  _mm256_mask_storeu_epi16(to, edge, narrowed(value));
}
HWY_INLINE void store_two(Vector first, Vector second, Half* to, Edge edge) {
  __m512i both;
  asm volatile("vcvtne2ps2bf16 %1, %2, %0" : "=v"(both) : "v"(first.raw), "v"(second.raw));
  _mm512_mask_storeu_epi16(to, uint32_t{edge} << 16 | 0xffff, both);
}

#else

// Every vector is whole.
using Edge = int;
HWY_INLINE Edge edge_of(int64_t /*channels*/) { return 0; }

HWY_INLINE Vector load(const Half* from) {
  const hn::RebindToUnsigned<Floats> words;
  const auto halves = hn::LoadU(hn::Rebind<Half, Floats>(), from);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(words, halves)));
}
HWY_INLINE Vector load(const auto* from, Edge /*edge*/) { return load(from); }
HWY_INLINE void store(Vector value, float* to, Edge /*edge*/) { hn::StoreU(value, Floats(), to); }

#endif

template <bool kIsPaired>
HWY_INLINE void add_product(Vector& sum, Vector a, Vector b) {
#if HWY_TARGET <= HWY_AVX2
  // Left to choose the form, GCC moves the sums from register to register, and then to memory.
  if constexpr (kIsPaired) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  } else {
    asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
  }
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

// AVX-512 can broadcast within the instruction, which costs a load but no slot in the pipeline.
template <bool kIsPaired>
HWY_INLINE void add_product(Vector& sum, const float& a, Vector b) {
#if HWY_TARGET <= HWY_AVX3
  if constexpr (kIsPaired) {
    asm volatile("vdpbf16ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
  } else {
    asm volatile("vfmadd231ps %2%{1to16%}, %1, %0" : "+v"(sum.raw) : "v"(b.raw), "m"(a));
  }
#else
  add_product<kIsPaired>(sum, hn::Set(Floats(), a), b);
#endif
}

// As a clamp does, these keep a NaN. So do x86's instructions, if it is their second operand.
HWY_INLINE void raise_to(Vector bound, Vector& value) {
#if HWY_TARGET <= HWY_AVX2
  asm("vmaxps %0, %1, %0" : "+v"(value.raw) : "v"(bound.raw));
#else
  value = hn::IfThenElse(bound > value, bound, value);
#endif
}
HWY_INLINE void lower_to(Vector bound, Vector& value) {
#if HWY_TARGET <= HWY_AVX2
  asm("vminps %0, %1, %0" : "+v"(value.raw) : "v"(bound.raw));
#else
  value = hn::IfThenElse(value > bound, bound, value);
#endif
}

// A row of vectors for each of a few pixels.
template <int kRows, int kVectors>
class TileOfSums {
 public:
  HWY_INLINE TileOfSums() {
    for_each([](Vector& sum, int, int) TANDEM_INLINED { sum = hn::Zero(Floats()); });
  }

  HWY_INLINE Vector& at(int row, int vector) { return sums_[row][vector]; }
  // Calls `visit(sum, row, vector)`.
  HWY_INLINE void for_each(const auto& visit) {
#pragma GCC unroll 16
    for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) visit(sums_[r][v], r, v);
    }
  }

  HWY_INLINE static Vector load_from_row(const auto* row, int vector, Edge edge) {
    return vector == kLast ? load(row + vector * kWidth, edge) : load(row + vector * kWidth);
  }

  // In both, `channels` counts from the tile's first one to the last that exists.
  HWY_INLINE static Edge edge_for(int64_t channels) {
    return edge_of(channels - int64_t{kLast} * kWidth);
  }
  HWY_INLINE void finish(const Destination& to, int64_t channels) {
    using enum Finish::Action;
    const Finish& finish = *to.finish;
    const Place place{to.pixel * finish.pixel_step + to.channel, finish.pixel_step,
                      edge_for(channels)};
    for (const Finish::Step& step : std::span(finish.steps.data(), finish.count)) {
      const Vector bound = hn::Set(Floats(), step.bound);
      if (step.action == kRaiseToBound) {
        for_each([&](Vector& sum, int, int) TANDEM_INLINED { raise_to(bound, sum); });
      } else if (step.action == kLowerToBound) {
        for_each([&](Vector& sum, int, int) TANDEM_INLINED { lower_to(bound, sum); });
      } else if (step.action == kAddImage) {
        with_elements(step.operand, step.elements,
                      [&](const auto* image) TANDEM_INLINED { add_image(image, place); });
      } else if (step.action != kRoundToBF16) {
        apply_row(step, to.channel, place.edge);
      } else {
        for_each([](Vector& sum, int, int) TANDEM_INLINED { round_to_bf16(sum); });
      }
    }
    with_elements(finish.target, finish.target_elements,
                  [&](auto* image) TANDEM_INLINED { store_image(image, place); });
  }

 private:
  static constexpr int kLast = kVectors - 1;
  // Within an image, in elements.
  struct Place {
    int64_t first;
    int64_t step;
    Edge edge;
  };

  template <class Void>
  HWY_INLINE static void with_elements(Void* data, [[maybe_unused]] Finish::Elements elements,
                                       const auto& visit) {
    constexpr bool kIsConst = std::is_const_v<Void>;
#if HWY_TARGET <= HWY_AVX3
    if (elements == Finish::Elements::kBF16)
      return visit(static_cast<std::conditional_t<kIsConst, const Half, Half>*>(data));
#endif
    visit(static_cast<std::conditional_t<kIsConst, const float, float>*>(data));
  }
  HWY_INLINE static void round_to_bf16([[maybe_unused]] Vector& value) {
#if HWY_TARGET <= HWY_AVX3
    value = rounded(value);
#endif
  }

  HWY_INLINE void apply_row(const Finish::Step& step, int64_t channel, Edge edge) {
    Vector row[kVectors];
    with_elements(step.operand, step.elements, [&](const auto* values) TANDEM_INLINED {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; ++v) row[v] = load_from_row(values + channel, v, edge);
    });
#pragma GCC unroll 4
    for (Vector& values : row) {
      if (step.elements == Finish::Elements::kF32AsBF16) round_to_bf16(values);
      if (step.action == Finish::Action::kSubtractRow) values = hn::Neg(values);
    }
    if (step.action == Finish::Action::kMultiplyByRow) {
      for_each([&](Vector& sum, int, int v) TANDEM_INLINED { sum *= row[v]; });
    } else {
      for_each([&](Vector& sum, int, int v) TANDEM_INLINED { sum += row[v]; });
    }
  }

  HWY_INLINE void add_image(const auto* image, const Place& place) {
    image += place.first;
    for_each([&](Vector& sum, int, int v) TANDEM_INLINED {
      sum += load_from_row(image, v, place.edge);
      if (v == kLast) image += place.step;
    });
  }

  HWY_INLINE void store_image(float* image, const Place& place) {
    image += place.first;
    for_each([&](const Vector& sum, int, int v) TANDEM_INLINED {
      if (v < kLast) return hn::StoreU(sum, Floats(), image + int64_t{v} * kWidth);
      store(sum, image + int64_t{v} * kWidth, place.edge);
      image += place.step;
    });
  }
#if HWY_TARGET <= HWY_AVX3
  HWY_INLINE void store_image(Half* image, const Place& place) {
    image += place.first;
    for_each([&](const Vector& sum, int r, int v) TANDEM_INLINED {
      Half* to = image + int64_t{v} * kWidth;
      if (v % 2 == 1) {
        store_two(sums_[r][v - 1], sum, to - kWidth, v == kLast ? place.edge : edge_of(kWidth));
      } else if (v == kLast) {
        store(sum, to, place.edge);
      }
      if (v == kLast) image += place.step;
    });
  }
#endif

  Vector sums_[kRows][kVectors];
};

}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
