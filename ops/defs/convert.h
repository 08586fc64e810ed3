#pragma once

#include "ops/core/op.h"

namespace tandem {

struct Full {
  static constexpr std::string_view kName = "full";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  TensorType type;
  Number value;

  static void fields(auto& self, auto&& visit) {
    visit("type", self.type);
    visit("value", self.value);
  }
  Types infer(TypeSpan) const { return {type}; }
  Scalars compute(ScalarBuilder& builder, const Scalars&) const {
    return {builder.constant(value.to(type.dtype()))};
  }
};

// A broadcast, a cast and a change of layout, in one pass.
struct Convert {
  static constexpr std::string_view kName = "convert";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  TensorType to;

  static void fields(auto& self, auto&& visit) { visit("to", self.to); }
  Types infer(TypeSpan in) const;
  Scalars compute(ScalarBuilder&, const Scalars& in) const { return in; }
  Tensors vjp(const Saved&, TensorSpan dy) const { return {dy[0]}; }
};

// As `full`, with a value of any type.
Tensor filled(const TensorType& type, Number value, Device device);

// Returns `x` itself if it has the type already.
Tensor convert(const Tensor& x, const TensorType& type);

}  // namespace tandem
