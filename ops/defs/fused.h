#pragma once

#include "ops/core/op.h"

namespace tandem {

// Maps and reductions that run as one pass over memory. The fusion pass makes it, and the JIT
// supplies its kernels.
struct Fused {
  static constexpr std::string_view kName = "fused";
  static constexpr OpTraits kTraits{.kind = OpKind::kFused};
  LoopProgram program;
  Types outputs;

  static void fields(auto& self, auto&& visit) {
    visit("outputs", self.outputs);
    visit("program", self.program);
  }
  // Throws if an access would leave its tensor.
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan out) const;
  int input_count() const;
};

// Fused ops that do not depend on one another, which a GPU runs in a few launches. Its inputs and
// outputs are theirs, one member after another.
struct FusedBatch {
  static constexpr std::string_view kName = "fused_batch";
  std::vector<Fused> members;

  static void fields(auto& self, auto&& visit) {
    for (auto& member : self.members) Fused::fields(member, visit);
  }
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan out) const;
  // Calls `visit(member, its first input, its first output)`.
  void for_each_member(auto&& visit) const {
    int input = 0;
    int output = 0;
    for (const Fused& member : members) {
      visit(member, input, output);
      input += member.input_count();
      output += static_cast<int>(member.outputs.size());
    }
  }
  // Members run side by side, so one may overwrite only its own input.
  bool can_overwrite(int input, int output) const;
};

}  // namespace tandem
