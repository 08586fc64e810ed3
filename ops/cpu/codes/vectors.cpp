#include "ops/cpu/codes/vectors.h"

#include "ops/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/cpu/codes/vectors.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace tandem::simd::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::ScalableTag<float>;
using Words = hn::RebindToUnsigned<Floats>;
using Integers = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr int64_t kWidth = hn::MaxLanes(Floats());
// A narrower vector is not a whole byte of a plane.
constexpr bool kFillsBytes = kWidth >= 8;

void widen(const CodeBlock& block, float* low, float* high) {
  const Floats d;
  for (int64_t column = 0; column < block.columns; column += kWidth) {
    const int64_t at = block.first_column + column;
    Vector least = hn::LoadU(d, low + at);
    Vector most = hn::LoadU(d, high + at);
    for (int64_t row = 0; row < block.rows; ++row) {
      const Vector value = hn::LoadU(d, block.values + row * block.value_step + column);
      least = hn::Min(least, value);
      most = hn::Max(most, value);
    }
    hn::StoreU(least, d, low + at);
    hn::StoreU(most, d, high + at);
  }
}

// Rows of one sample and one group, at one vector of columns.
struct Strip {
  Vector minimum;
  Vector range;
  float* values;
  int64_t value_step;
  int64_t rows;
  // Of the first row, and from one row to the next.
  int64_t element;
  int64_t element_step;
  uint8_t* bytes;
  int64_t plane_bytes;
};

// Highway may touch eight bytes for a mask, and the neighbours may be another thread's.
HWY_INLINE void store_bits(hn::Mask<Integers> mask, uint8_t* to) {
  uint8_t bytes[8];
  hn::StoreMaskBits(Integers(), mask, bytes);
  hwy::CopyBytes<(kWidth + 7) / 8>(bytes, to);
}

HWY_INLINE hn::Mask<Floats> load_bits(const uint8_t* from) {
  uint8_t bytes[8] = {};
  hwy::CopyBytes<(kWidth + 7) / 8>(from, bytes);
  return hn::LoadMaskBits(Floats(), bytes);
}

HWY_INLINE Vector noise_of(hn::Vec<Words> numbers) {
  const Words d;
  numbers = hn::Mul(hn::Xor(numbers, hn::ShiftRight<16>(numbers)), hn::Set(d, kNoiseFactors[0]));
  numbers = hn::Mul(hn::Xor(numbers, hn::ShiftRight<15>(numbers)), hn::Set(d, kNoiseFactors[1]));
  const auto upper = hn::BitCast(Integers(), hn::ShiftRight<8>(numbers));
  return hn::Mul(hn::ConvertTo(Floats(), upper), hn::Set(Floats(), 0x1p-24F));
}

struct Packer {
  uint32_t key;

  template <int kBits>
  HWY_INLINE void run(Strip s) const {
    const Floats d;
    const Vector top = hn::Set(d, (1 << kBits) - 1);
    const Vector scale = hn::IfThenZeroElse(hn::Eq(s.range, hn::Zero(d)), hn::Div(top, s.range));
    auto numbers = hn::Iota(Words(), key + static_cast<uint32_t>(s.element));
    for (int64_t row = 0; row < s.rows;
         ++row, s.values += s.value_step, s.bytes += s.element_step / 8) {
      const Vector exact = hn::Mul(hn::Sub(hn::LoadU(d, s.values), s.minimum), scale);
      const auto code =
          hn::ConvertInRangeTo(Integers(), hn::Min(hn::Add(exact, noise_of(numbers)), top));
      for (int bit = 0; bit < kBits; ++bit) {
        store_bits(hn::TestBit(code, hn::Set(Integers(), 1 << bit)), s.bytes + bit * s.plane_bytes);
      }
      numbers = hn::Add(numbers, hn::Set(Words(), static_cast<uint32_t>(s.element_step)));
    }
  }
};

struct Unpacker {
  template <int kBits>
  HWY_INLINE void run(Strip s) const {
    const Floats d;
    const Vector unit = hn::Div(s.range, hn::Set(d, (1 << kBits) - 1));
    for (int64_t row = 0; row < s.rows;
         ++row, s.values += s.value_step, s.bytes += s.element_step / 8) {
      Vector code = hn::IfThenElseZero(load_bits(s.bytes), hn::Set(d, 1));
      for (int bit = 1; bit < kBits; ++bit) {
        code = hn::MaskedAddOr(code, load_bits(s.bytes + bit * s.plane_bytes), code,
                               hn::Set(d, 1 << bit));
      }
      hn::StoreU(hn::Add(hn::Mul(code, unit), s.minimum), d, s.values);
    }
  }
};

HWY_INLINE Vector load_bf16(const std::byte* data, int64_t index) {
  const auto halves =
      hn::LoadU(hn::Rebind<uint16_t, Floats>(), reinterpret_cast<const uint16_t*>(data) + index);
  return hn::BitCast(Floats(), hn::ShiftLeft<16>(hn::PromoteTo(Words(), halves)));
}

template <int kBits = 1>
HWY_INLINE void run_strip(const auto& work, int64_t bits, const Strip& strip) {
  if constexpr (kBits < Coding::kMostBits) {
    if (bits != kBits) return run_strip<kBits + 1>(work, bits, strip);
  }
  work.template run<kBits>(strip);
}

HWY_INLINE void for_each_strip(const Coding& coding, std::byte* pool, const CodeBlock& block,
                               const auto& work) {
  const auto* places = reinterpret_cast<const SamplePlace*>(pool + coding.header);
  const std::byte* minima = pool + coding.minima();
  const std::byte* ranges = pool + coding.ranges();
  const int64_t plane_bytes = coding.plane_bytes();
  for (int64_t done = 0; done < block.rows;) {
    const int64_t row = block.first_row + done * block.row_step;
    const int64_t sample = row / coding.sample_rows;
    const int64_t group = row / Coding::kGroupRows;
    const int64_t reach =
        std::min((sample + 1) * coding.sample_rows, (group + 1) * Coding::kGroupRows) - row;
    const int64_t rows =
        std::min(block.rows - done, block.row_step == 1 ? reach : ceil_div(reach, block.row_step));
    const auto [offset, bits] = places[sample];
    for (int64_t column = 0; column < block.columns; column += kWidth) {
      const int64_t bounds = group * coding.columns + block.first_column + column;
      const int64_t element = row * coding.columns + block.first_column + column;
      run_strip(work, bits,
                {load_bf16(minima, bounds), load_bf16(ranges, bounds),
                 block.values + done * block.value_step + column, block.value_step, rows, element,
                 block.row_step * coding.columns,
                 reinterpret_cast<uint8_t*>(pool) + offset + element / 8 - sample * plane_bytes,
                 plane_bytes});
    }
    done += rows;
  }
}

void for_each_element(const Coding& coding, const CodeBlock& block, const auto& visit) {
  for (int64_t row = 0; row < block.rows; ++row) {
    const int64_t first =
        (block.first_row + row * block.row_step) * coding.columns + block.first_column;
    for (int64_t column = 0; column < block.columns; ++column) {
      visit(first + column, block.values[row * block.value_step + column]);
    }
  }
}

void pack_block(const Coding& coding, std::byte* pool, uint32_t key, const CodeBlock& block) {
  if (kFillsBytes) return for_each_strip(coding, pool, block, Packer{key});
  for_each_element(coding, block,
                   [&](int64_t at, float value) { encode_element(coding, pool, key, at, value); });
}

void unpack_block(const Coding& coding, const std::byte* pool, const CodeBlock& block) {
  if (kFillsBytes) return for_each_strip(coding, const_cast<std::byte*>(pool), block, Unpacker());
  for_each_element(coding, block,
                   [&](int64_t at, float& value) { value = decode_element(coding, pool, at); });
}

}  // namespace
}  // namespace tandem::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace tandem::simd {

HWY_EXPORT(widen);
HWY_EXPORT(pack_block);
HWY_EXPORT(unpack_block);

void widen_bounds(const CodeBlock& block, float* low, float* high) {
  HWY_DYNAMIC_DISPATCH(widen)(block, low, high);
}

void pack(const Coding& coding, std::byte* pool, uint32_t key, const CodeBlock& block) {
  HWY_DYNAMIC_DISPATCH(pack_block)(coding, pool, key, block);
}

void unpack(const Coding& coding, const std::byte* pool, const CodeBlock& block) {
  HWY_DYNAMIC_DISPATCH(unpack_block)(coding, pool, block);
}

}  // namespace tandem::simd
#endif
