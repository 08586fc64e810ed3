#include "jit/gpu/coded_matrix.h"

namespace tandem::jit::gpu {
namespace {

Expr times(Expr words, uint32_t factor) { return words * std::bit_cast<int32_t>(factor); }

// As in `GroupBounds::around`. The result is an f32 that a bf16 holds.
Expr cut(Expr value, Expr away_from_zero) {
  const Expr bits = bit_cast(value, Element::kI32);
  return bit_cast(select(away_from_zero, bits + 0xffff, bits) & bits.constant(-0x10000),
                  Element::kF32);
}

}  // namespace

Expr noise_of(Expr numbers) {
  numbers = times(numbers ^ numbers >> 16, kNoiseFactors[0]);
  numbers = times(numbers ^ numbers >> 15, kNoiseFactors[1]);
  const Expr upper = convert(numbers >> 8, Element::kF32);
  return upper * upper.constant(0x1p-24);
}

CodedMatrix::CodedMatrix(KernelBuilder& b, const Coding& coding, Expr pool)
    : b_(b),
      coding_(coding),
      pool_(pool),
      places_(advance(pool, b.index_argument(coding.header))),
      minima_(advance(pool, b.index_argument(coding.minima()))),
      ranges_(advance(pool, b.index_argument(coding.ranges()))) {}

Expr CodedMatrix::range(Expr at) const {
  return convert(load(ranges_, Element::kBF16, at, kLanes), Element::kF32);
}

Expr CodedMatrix::bits(Expr sample) const {
  return load(places_, Element::kI64, sample * 2 + 1, 1);
}

void CodedMatrix::store_place(Expr sample, Expr offset, Expr bits) const {
  store(offset, places_, sample * 2);
  store(bits, places_, sample * 2 + 1);
}

void CodedMatrix::store_bounds(Expr at, Expr low, Expr high) const {
  const Expr zero = low.constant(0);
  const Expr minimum = cut(low, low < zero);
  const Expr span = high - minimum;
  const Expr range = select(span == zero, zero, max(span, zero.constant(GroupBounds::kLeastRange)));
  store(convert(minimum, Element::kBF16), minima_, at);
  store(convert(cut(range, zero < range), Element::kBF16), ranges_, at);
}

CodedMatrix::Spot CodedMatrix::spot_of(Expr element) const {
  const Expr row = element / coding_.columns;
  const Expr sample = row / coding_.sample_rows;
  const Expr group = row / Coding::kGroupRows * coding_.columns + element % coding_.columns;
  const Expr count = convert(bits(sample), Element::kI32);
  const Expr planes = advance(pool_, load(places_, Element::kI64, sample * 2, 1));
  return {.minimum = convert(load(minima_, Element::kBF16, group, kLanes), Element::kF32),
          .range = range(group),
          .bits = to_index(count, element),
          .top_code = splat(convert((count.constant(1) << count) - 1, Element::kF32), kLanes),
          .byte = advance(planes, element / kLanes - sample * coding_.plane_bytes())};
}

Expr CodedMatrix::decode(Expr element) const {
  const Spot at = spot_of(element);
  const Expr zero = at.range.constant(0);
  // The code so far, and the worth of the next bit.
  const Exprs sums = b_.loop(
      b_.index(0), at.bits, b_.index(1), {zero, zero.constant(1)},
      [&](Expr bit, const Exprs& so_far) {
        const Expr is_set =
            unpack_bits(load(at.byte, Element::kU8, bit * coding_.plane_bytes(), 1));
        return Exprs{select(is_set, so_far[0] + so_far[1], so_far[0]), so_far[1] + so_far[1]};
      });
  return sums[0] * (at.range / at.top_code) + at.minimum;
}

void CodedMatrix::encode(Expr element, Expr values, Expr key) const {
  const Spot at = spot_of(element);
  const Expr first = key + convert(splat(element, 1), Element::kI32);
  Exprs numbers;
  for (int64_t lane = 0; lane < kLanes; ++lane) numbers.push_back(first + lane);
  const Expr zero = values.constant(0);
  const Expr exact = (values - at.minimum) * select(at.range == zero, zero, at.top_code / at.range);
  const Expr code = convert(min(exact + noise_of(join_lanes(numbers)), at.top_code), Element::kI32);
  b_.loop(b_.index(0), at.bits, b_.index(1), {code}, [&](Expr bit, const Exprs& rest) {
    store(pack_bits((rest[0] & code.constant(1)) != code.constant(0)), at.byte,
          bit * coding_.plane_bytes());
    return Exprs{rest[0] >> 1};
  });
}

}  // namespace tandem::jit::gpu
