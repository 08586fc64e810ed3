#pragma once

#include "ops/core/op.h"

namespace tandem {

struct Reshape {
  static constexpr std::string_view kName = "reshape";
  static constexpr OpTraits kTraits{.kind = OpKind::kView};
  Shape shape;

  static void fields(auto& self, auto&& visit) { visit("shape", self.shape); }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// The same memory in another layout. Only a pass makes it.
struct Reinterpret {
  static constexpr std::string_view kName = "reinterpret";
  static constexpr OpTraits kTraits{.kind = OpKind::kView};
  TensorType to;

  static void fields(auto& self, auto&& visit) { visit("to", self.to); }
  Types infer(TypeSpan in) const {
    TANDEM_CHECK(in[0].dtype() == to.dtype() && in[0].elements() == to.elements());
    return {to};
  }
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// Cuts a channels-last tensor to its first channels, or adds channels of zeros.
struct FitChannels {
  static constexpr std::string_view kName = "fit_channels";
  static constexpr OpTraits kTraits{.autocasts = true};
  int64_t channels = 0;

  static void fields(auto& self, auto&& visit) { visit("channels", self.channels); }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// The same bytes in other memory. Only the memory planner asks for it.
struct Copy {
  static constexpr std::string_view kName = "copy";

  Types infer(TypeSpan in) const { return {in[0]}; }
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

}  // namespace tandem
