// Picking entries of one axis by their numbers.
#pragma once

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

// Takes the result's gradient, in f32 or f64, and the indices. It adds in the order of the indices.
struct GatherGrad {
  static constexpr std::string_view kName = "gather_grad";
  int axis = 0;
  TensorType table;

  static void fields(auto& self, auto&& visit) {
    visit("axis", self.axis);
    visit("table", self.table);
  }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = in[0].elements()}; }
};

Tensor gather(const Tensor& table, const Tensor& indices, int axis);

}  // namespace tandem
