// 2-D pooling over channels-last tensors.
#pragma once

#include "ops/core/op.h"
#include "tandem/ops.h"

namespace tandem {

enum class Pooling : uint8_t { kMax, kAverage };

void pool_fields(auto& options, auto&& visit) {
  visit("window", options.window);
  visit("stride", options.stride);
  visit("padding", options.padding);
  visit("ceil_mode", options.ceil_mode);
  visit("count_padding", options.count_padding);
}

// Max pooling has a second output: which cell of each window won, as a u8. The first of equal
// values wins, and the last NaN beats everything.
struct Pool {
  Pooling pooling = Pooling::kMax;
  PoolOptions options;

  static void fields(auto& self, auto&& visit) { pool_fields(self.options, visit); }
  std::string_view name() const { return pooling == Pooling::kMax ? "max_pool2d" : "avg_pool2d"; }
  OpTraits traits() const { return {.saved_outputs = pooling == Pooling::kMax ? operands(1) : 0}; }
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan, TypeSpan out) const {
    return {.flops = out[0].elements() * options.window[0] * options.window[1]};
  }
};

// Takes the output's gradient and, for max pooling, the winning cells.
struct PoolGrad {
  Pool forward;
  TensorType input;

  static void fields(auto& self, auto&& visit) {
    pool_fields(self.forward.options, visit);
    visit("input", self.input);
  }
  std::string_view name() const {
    return forward.pooling == Pooling::kMax ? "max_pool2d_grad" : "avg_pool2d_grad";
  }
  Types infer(TypeSpan in) const;
};

}  // namespace tandem
