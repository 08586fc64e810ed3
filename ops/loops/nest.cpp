#include "ops/loops/nest.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <numeric>
#include <optional>

namespace tandem {
namespace {

// Neighbouring axes of the program that every access walks as one.
struct MergedAxis {
  // The innermost of them, whose strides are the merged axis's.
  size_t inner;
  int64_t extent;
};

std::vector<MergedAxis> merge_axes(const LoopProgram& program) {
  std::vector<const Access*> accesses;
  accesses.reserve(program.stores.size() + program.loads.size() + program.reductions.size());
  for (const Store& store : program.stores) accesses.push_back(&store.access);
  for (const Access& load : program.loads) accesses.push_back(&load);
  for (const Reduction& reduction : program.reductions) accesses.push_back(&reduction.access);

  // Follow the memory order of the first access that is broadcast least.
  const Access* lead = *std::ranges::min_element(
      accesses, {}, [](const Access* access) { return std::ranges::count(access->strides, 0); });
  std::vector<size_t> order(program.extents.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(), [&](size_t axis) {
    const int64_t stride = lead->strides[axis];
    return std::pair(stride == 0 ? std::numeric_limits<int64_t>::max() : stride, ~axis);
  });

  std::vector<MergedAxis> merged;
  for (const size_t axis : order) {
    const int64_t extent = program.extents[axis];
    const bool continues = !merged.empty() && std::ranges::all_of(accesses, [&](const Access* a) {
      return a->strides[merged.back().inner] == a->strides[axis] * extent;
    });
    if (continues) {
      merged.back() = {axis, merged.back().extent * extent};
    } else {
      merged.push_back({axis, extent});
    }
  }
  return merged;
}

}  // namespace

int64_t AxisSet::size() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

double Accumulator::identity() const {
  if (is_integer) return std::bit_cast<double>(kind == Kind::kMax ? INT64_MIN : int64_t{0});
  return kind == Kind::kMax ? -std::numeric_limits<double>::infinity() : 0;
}

double Accumulator::merge(double a, double b) const {
  if (is_integer) {
    return kind == Kind::kMax
               ? (std::bit_cast<int64_t>(a) > std::bit_cast<int64_t>(b) ? a : b)
               : std::bit_cast<double>(std::bit_cast<uint64_t>(a) + std::bit_cast<uint64_t>(b));
  }
  return kind == Kind::kMax ? larger(a, b) : a + b;
}

LoopNest::LoopNest(const LoopProgram& program) : body(program.body) {
  std::vector<MergedAxis> outer = merge_axes(program);
  std::optional<size_t> column_axis;
  if (!outer.empty()) {
    column_axis = outer.back().inner;
    columns = outer.back().extent;
    reduces_columns = program.reduces(*column_axis);
    outer.pop_back();
  }
  const auto is_group = [&](const MergedAxis& axis) {
    return !program.reductions.empty() && !program.reduces(axis.inner);
  };
  for (const MergedAxis& axis : outer)
    (is_group(axis) ? groups : rows).extents.push_back(axis.extent);

  const auto nested = [&](const Access& access) {
    NestedAccess result{.operand = access.operand, .dtype = access.dtype};
    result.is_packed = access.is_packed;
    result.coding = access.coding;
    for (const MergedAxis& axis : outer) {
      (is_group(axis) ? result.group_strides : result.row_strides)
          .push_back(access.strides[axis.inner]);
    }
    result.column_stride = column_axis ? access.strides[*column_axis] : 1;
    return result;
  };
  const auto accumulator = [&](Accumulator::Kind kind, int value) {
    const Accumulator wanted{kind, value, is_integer(body[value].type)};
    const auto number = std::ranges::find(accumulators, wanted) - accumulators.begin();
    if (number == accumulators.size()) accumulators.push_back(wanted);
    return static_cast<int>(number);
  };

  for (const Access& load : program.loads) loads.push_back(nested(load));
  for (const auto& [access, value] : program.stores) stores.push_back({nested(access), value});
  for (const auto& [access, value, reducer] : program.reductions) {
    using enum Accumulator::Kind;
    const int first = accumulator(reducer == Reducer::kMax ? kMax : kSum, value);
    const int squares = reducer == Reducer::kVariance ? accumulator(kSumOfSquares, value) : first;
    results.push_back({nested(access), reducer, first, squares});
  }
}

LoopNest matrix_nest(const LoopProgram& program) {
  LoopNest nest(program);
  nest.groups = {};
  nest.rows = {{program.extents[0]}};
  nest.columns = program.extents[1];
  nest.reduces_columns = false;
  const auto nested = [&](const Access& access) {
    return NestedAccess{access.operand,    access.dtype,     {},           {access.strides[0]},
                        access.strides[1], access.is_packed, access.coding};
  };
  std::ranges::transform(program.loads, nest.loads.begin(), nested);
  for (size_t i = 0; i < nest.stores.size(); ++i)
    nest.stores[i].access = nested(program.stores[i].access);
  return nest;
}

}  // namespace tandem
