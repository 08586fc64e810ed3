#pragma once

#include "ops/core/op.h"

namespace tandem {

struct Reduce {
  Reducer reducer = Reducer::kSum;
  // Ascending.
  std::vector<int> axes;

  static void fields(auto& self, auto&& visit) { visit("axes", self.axes); }
  std::string_view name() const { return format_as(reducer); }
  OpTraits traits() const {
    const uint32_t saved = reducer == Reducer::kMax ? operands(0) : 0;
    return {.kind = OpKind::kReduce, .saved_inputs = saved, .saved_outputs = saved};
  }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = in[0].elements()}; }
};

}  // namespace tandem
