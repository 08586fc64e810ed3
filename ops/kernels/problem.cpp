#include "ops/defs/conv.h"
#include "ops/kernels/kernel.h"

namespace tandem {

bool Problem::is_tuned() const {
  // With less, a product's time goes to reading its weight, or to waking the threads.
  constexpr int64_t kLeastRows = 8;
  constexpr int64_t kLeastFlops = 1 << 20;
  return op.traits().is_tuned ||
         (target_of(device).fuses_into_convolutions && is_contraction(op, inputs) &&
          inputs[0].dim(0) >= kLeastRows && op.cost(inputs, outputs).flops >= kLeastFlops);
}

}  // namespace tandem
