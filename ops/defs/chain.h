#pragma once

#include "ops/defs/contraction.h"

namespace tandem {

// Convolutions of which each reads the result of the one before, and nothing else does. The CPU
// takes a band of lines through them all, so those results never leave a core's cache.
struct Chain {
  static constexpr std::string_view kName = "fused_conv2d_chain";
  static constexpr int kPrevious = -1;

  struct Link {
    Contraction op;
    // For each of its inputs: which of the chain's that is, or `kPrevious`.
    std::vector<int> inputs;
  };
  std::vector<Link> links;

  // Whether any band of the op's result can be made from a band of its source.
  static bool can_link(const Contraction& op);

  static void fields(auto& self, auto&& visit) {
    for (auto& link : self.links) {
      visit("link", link.inputs);
      Contraction::fields(link.op, visit);
    }
  }
  Types infer(TypeSpan in) const;
  // Without the lines that two bands both make.
  Cost cost(TypeSpan, TypeSpan) const;
};

}  // namespace tandem
