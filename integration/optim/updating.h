// What the parts of an update share.
#pragma once

#include <deque>

#include "ops/core/apply.h"
#include "runtime/scoped_value.h"
#include "tandem/ops.h"

namespace tandem {

// Ops are not taped, and count as that layer's update.
class Updating {
 public:
  explicit Updating(std::string_view layer) : layer_(layer) {}

 private:
  NoGrad no_grad_;
  LayerName layer_;
  ScopedValue<Phase> phase_{op_context().origin.phase, Phase::kUpdate};
};

// The sum of `term(gradient)` over all the elements of those that are defined.
Tensor total_over(TensorSpan gradients, Device device, const auto& term) {
  std::deque<Tensor> totals{full({}, 0, device)};
  for (const Tensor& gradient : gradients) {
    if (gradient.defined()) totals.push_back(sum(term(gradient)));
  }
  // A tree, since each kernel of a chain would wait for the one before.
  for (; totals.size() > 1; totals.erase(totals.begin(), totals.begin() + 2))
    totals.push_back(totals[0] + totals[1]);
  return totals[0];
}

}  // namespace tandem
