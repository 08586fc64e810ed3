#pragma once

#include "ops/defs/contraction.h"

namespace tandem {

// Both gradients of one convolution, in one pass over the output's gradient and the input. The two
// ops number their operands as this one does, and the weight's gradient is its last output.
struct GradientPair {
  static constexpr std::string_view kName = "fused_conv2d_grads";

  Contraction of_input;
  // Its first prologue gives what that of `of_input` does, and is not run.
  Contraction of_weight;

  static void fields(auto& self, auto&& visit) {
    Contraction::fields(self.of_input, visit);
    Contraction::fields(self.of_weight, visit);
  }
  Types infer(TypeSpan in) const {
    Types outputs = of_input.infer(in);
    outputs.push_back(of_weight.infer(in).at(0));
    return outputs;
  }
  Cost cost(TypeSpan in, TypeSpan out) const {
    return {.flops = of_input.cost(in, out).flops + of_weight.cost(in, out).flops};
  }
  // A block's input is read before its gradient is stored.
  bool can_overwrite(int input, int output) const {
    return output < std::ssize(of_input.outputs) && of_input.loads(input) &&
           of_input.can_overwrite(input, output);
  }
};

}  // namespace tandem
