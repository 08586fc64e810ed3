#include "ops/defs/ranking.h"

#include <bit>

#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/rearrange.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// Values with the columns that they came from.
struct Ranked {
  Ranked map(const auto& function) const { return {function(values), function(columns)}; }

  Tensor values;
  Tensor columns;
};

// Cuts the elements into pairs of runs, and holds each element of a first run against one of the
// second. Gives the winners and the losers, as [pairs, 1, length].
std::pair<Ranked, Ranked> play_off(const Ranked& all, int64_t length, bool reverses_second) {
  const auto run = [&](int64_t which, const AxisRun& order) {
    return all.map([&](const Tensor& x) {
      const Tensor pairs = reshape(x, {-1, 2, length});
      return window(pairs, {{0, pairs.dim(0)}, {which, 1}, order});
    });
  };
  const Ranked a = run(0, {0, length});
  const Ranked b = run(1, reverses_second ? AxisRun{length - 1, length, -1} : AxisRun{0, length});
  const Tensor is_tie = equal(a.values, b.values);
  const Tensor is_earlier = logical_and(is_tie, greater(b.columns, a.columns));
  const Tensor wins = logical_or(greater(a.values, b.values), is_earlier);
  return {{where(wins, a.values, b.values), where(wins, a.columns, b.columns)},
          {where(wins, b.values, a.values), where(wins, b.columns, a.columns)}};
}

Ranked winners_first(const std::pair<Ranked, Ranked>& sides) {
  const auto& [winners, losers] = sides;
  return {concat(Tensors{winners.values, losers.values}, 1),
          concat(Tensors{winners.columns, losers.columns}, 1)};
}

}  // namespace

Tensor argmax(const Tensor& x, int axis, bool prefers_last) {
  const Tensor values = x.detach();
  const Tensor is_nan = logical_not(equal(values, values));
  const Tensor is_largest = logical_or(equal(values, max(values, {axis}, KeepDims::kYes)), is_nan);
  Shape along(x.type().rank() - axis, 1);
  along[0] = x.dim(axis);
  const Tensor numbers = reshape(counting(x.dim(axis), x.device()), along);
  const auto order = [&](const Tensor& places) { return prefers_last ? places : mirrored(places); };
  const Tensor never = scalar_like(INT64_MIN, numbers);
  return order(max(where(is_largest, order(numbers), never), {axis}, KeepDims::kYes));
}

// A bitonic sort, which drops the losing half of each merge once the runs are long enough.
Tensor top_columns(const Tensor& rows, int64_t count) {
  const auto padded = static_cast<int64_t>(std::bit_ceil<uint64_t>(rows.dim(1)));
  const auto kept = static_cast<int64_t>(std::bit_ceil<uint64_t>(count));
  Tensor values = rows.detach();
  if (is_float(values.dtype()))
    values = where(equal(values, values), values, scalar(INFINITY, values));
  Ranked all{window(values, {{0, rows.dim(0)}, {0, padded}}, lowest_of(values.dtype())),
             broadcast_to(counting(padded, rows.device()), {rows.dim(0), padded})};

  for (int64_t sorted = 1; sorted < padded; sorted *= 2) {
    const int64_t length = std::min(sorted, kept);
    const std::pair<Ranked, Ranked> sides = play_off(all, length, /*reverses_second=*/true);
    all = length < kept ? winners_first(sides) : sides.first;
    for (int64_t distance = length / 2; distance > 0; distance /= 2)
      all = winners_first(play_off(all, distance, /*reverses_second=*/false));
  }
  return slice(reshape(all.columns, {rows.dim(0), kept}), 1, {0, count});
}

}  // namespace tandem
