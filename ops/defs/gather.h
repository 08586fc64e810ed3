// Picking entries of one axis by their numbers.
#pragma once

#include <array>
#include <cmath>

#include "ops/core/op.h"

namespace tandem {

// The table, in memory, as [outer, entries, inner]. The result is [outer, picks, inner].
struct GatherGeometry {
  GatherGeometry(const TensorType& table, int axis, const TensorType& indices)
      : entries(table.dim(axis)),
        inner(table.strides()[axis]),
        outer(table.elements() / entries / inner),
        picks(indices.elements()) {}

  // -1 for an index outside the table.
  int64_t entry(int64_t index) const {
    if (index < -entries || index >= entries) return -1;
    return index < 0 ? index + entries : index;
  }

  int64_t entries;
  int64_t inner;
  int64_t outer;
  int64_t picks;
};

// Takes the table and i64 indices, whose axes replace `axis`. A negative index counts from the end.
// One outside the table gives bytes of all ones, which are a NaN. `FaultFlag` makes that an
// error.
struct Gather {
  static constexpr std::string_view kName = "gather";
  static constexpr OpTraits kTraits{.saved_inputs = operands(1)};
  int axis = 0;

  static void fields(auto& self, auto&& visit) { visit("axis", self.axis); }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// Gather's opposite, and its gradient. Takes values, in f32, f64 or i64, and i64 indices. Each
// entry of the table combines the values that name it, in their order.
struct Scatter {
  enum class Combine : uint8_t { kAdd, kMul, kMax };

  int axis = 0;
  TensorType table;
  Combine combine = Combine::kAdd;

  static void fields(auto& self, auto&& visit) {
    visit("axis", self.axis);
    visit("table", self.table);
  }
  std::string_view name() const {
    return std::array{"scatter_add", "scatter_mul", "scatter_max"}.at(static_cast<size_t>(combine));
  }
  OpTraits traits() const {
    return {.saved_inputs = combine == Combine::kAdd ? operands(1) : operands(0, 1)};
  }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = in[0].elements()}; }

  // Of an entry that nothing names.
  Number start() const;
  // Calls `visit` with the function. Integers wrap, and a NaN wins a maximum.
  template <class T>
  void with_combination(auto&& visit) const {
    using Wide = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    if (combine == Combine::kAdd) return visit([](T a, T b) { return T(Wide(a) + Wide(b)); });
    if (combine == Combine::kMul) return visit([](T a, T b) { return T(Wide(a) * Wide(b)); });
    visit([](T a, T b) { return a > b || std::isnan(a) ? a : b; });
  }
};

// 0, 1, 2 and so on, as i64.
Tensor counting(int64_t size, Device device);

// The values are those that `gather` would give from such a table. Entries that nothing names are
// 0.
Tensor scatter_add(const Tensor& values, const Tensor& indices, int axis, const Shape& table);

enum class Merge : uint8_t { kReplace, kAdd, kMul, kMax, kMin };
// Merges each row of `updates` into the row of `table` that its place, an i64, names. Both are
// matrices. Of several replacements the last wins.
Tensor scatter_rows(const Tensor& table, const Tensor& places, const Tensor& updates, Merge merge);

Tensor gather(const Tensor& table, const Tensor& indices, int axis);

}  // namespace tandem
