// A loop program laid out for a device: its axes put in memory order, merged where they can be,
// and sorted into three levels.
//
//   groups    the axes that the reductions keep, but for the innermost
//   rows      the other outer axes: reduced ones, or all of them if nothing is reduced
//   columns   the innermost axis, which is vectorised, and may be kept or reduced
//
// Batch norm over NHWC has one group, N x H x W rows and C columns.
#pragma once

#include <cmath>

#include "ops/loops/program.h"

namespace tandem {

// The axes of one level, outermost first, which are counted by one flat index.
struct AxisSet {
  Shape extents;

  int64_t size() const;
  // In elements, for an operand with these strides along the axes.
  int64_t offset(const Shape& strides, int64_t index) const {
    int64_t result = 0;
    for (size_t axis = extents.size(); axis-- > 1; index /= extents[axis]) {
      result += index % extents[axis] * strides[axis];
    }
    return extents.empty() ? 0 : result + index * strides[0];
  }
};

struct NestedAccess {
  int operand = 0;
  DType dtype = DType::kF32;
  Shape group_strides;
  Shape row_strides;
  int64_t column_stride = 0;
  bool is_packed = false;
  std::optional<Coding> coding;
  // For a store: a hint for generated code, and a promise that each row fills whole cache lines.
  bool bypasses_cache = false;
};

// A running total. Reductions of one value share theirs. It is kept in an f64, which for integers
// holds the bits of an i64.
struct Accumulator {
  enum class Kind : uint8_t { kSum, kSumOfSquares, kMax };
  Kind kind;
  int value;
  bool is_integer = false;

  static constexpr auto larger = [](double a, double b) { return a > b || std::isnan(a) ? a : b; };

  double identity() const;
  double merge(double a, double b) const;
  bool operator==(const Accumulator&) const = default;
};

struct LoopNest {
  struct Store {
    NestedAccess access;
    int value;
  };
  struct Result {
    NestedAccess access;
    Reducer reducer;
    int accumulator;
    // For a variance.
    int squares;
  };

  explicit LoopNest(const LoopProgram& program);

  // The number of points that go into each result.
  int64_t reduced_count() const { return rows.size() * (reduces_columns ? columns : 1); }

  AxisSet groups;
  AxisSet rows;
  int64_t columns = 1;
  bool reduces_columns = false;

  std::vector<NestedAccess> loads;
  std::vector<Instruction> body;
  std::vector<Store> stores;
  std::vector<Accumulator> accumulators;
  std::vector<Result> results;
};

// For a program of two axes that runs a block at a time, so that they must not be merged. Each
// column has its own totals.
LoopNest matrix_nest(const LoopProgram& program);

}  // namespace tandem
