#pragma once

#include "ops/core/op.h"

namespace tandem {

// Takes two matrices, or two stacks of as many matrices.
struct MatMul {
  static constexpr std::string_view kName = "matmul";
  static constexpr OpTraits kTraits{.autocasts = true, .saved_inputs = operands(0, 1)};
  bool transpose_a = false;
  bool transpose_b = false;

  static void fields(auto& self, auto&& visit) {
    visit("transpose_a", self.transpose_a);
    visit("transpose_b", self.transpose_b);
  }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan out) const {
    return {.flops = 2 * out[0].elements() * depth(in[0])};
  }

  // Checks the shapes, but not the element types.
  TensorType result_type(TypeSpan in) const;
  // The length of each dot product.
  int64_t depth(const TensorType& a) const { return a.dim(a.rank() - (transpose_a ? 2 : 1)); }
};

inline int64_t matrices_in(const TensorType& type) { return type.rank() == 3 ? type.dim(0) : 1; }

// `a` and `b`, each perhaps transposed, are multiplied over their last two axes. The axes before
// those broadcast.
Tensor stacked_product(const Tensor& a, const Tensor& b, const MatMul& op);

}  // namespace tandem
