// These are composites: their gradients and their fusion come from the ops they call.
#include "ops/defs/loss.h"

#include <algorithm>
#include <numeric>

#include "ops/defs/checks.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/rearrange.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// Broadcasting [N] against [N, 1] would give a loss of all pairs.
Tensor widened_beside(std::string_view op, const Tensor& x, const Tensor& targets) {
  if (x.shape() != targets.shape())
    fail("{}: {} needs targets of its shape, not {}", op, x.type(), targets.type());
  return cast(x, scalar_type(x.dtype()));
}

}  // namespace

Tensor log_softmax(const Tensor& x, int axis) {
  require_axis("log_softmax", x.type(), axis);
  const Tensor shifted = x - max(x.detach(), {axis}, KeepDims::kYes);
  return shifted - log(sum(exp(shifted), {axis}, KeepDims::kYes));
}

Tensor class_rows(const Tensor& scores, int class_axis) {
  std::vector<int> order(scores.type().rank());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + class_axis, order.begin() + class_axis + 1, order.end());
  return reshape(transpose(scores, order), {-1, scores.dim(class_axis)});
}

Tensor is_at_label(const Tensor& rows, const Tensor& labels) {
  return equal(reshape(labels, {-1, 1}), counting(rows.dim(1), rows.device()));
}

// Selecting, where a product would turn a masked class's -inf into NaN.
Tensor at_label(const Tensor& rows, const Tensor& is_label) {
  return sum(where(is_label, rows, scalar(0, rows)), {1});
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, float label_smoothing,
                     int class_axis) {
  class_axis = require_axis("cross_entropy", logits.type(), class_axis);
  Shape shape = logits.shape();
  shape.erase(shape.begin() + class_axis);
  if (const TensorType wanted(DType::kI64, shape);
      labels.type().with(Layout::kRowMajor) != wanted) {
    fail("cross_entropy: logits {} need labels {}, not {}", logits.type(), wanted, labels.type());
  }
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("cross_entropy: label smoothing must be between 0 and 1, not {}", label_smoothing);
  }
  const Tensor rows = class_rows(logits, class_axis);
  const Tensor is_label = is_at_label(rows, labels);
  const Tensor is_ignored = equal(reshape(labels, {-1}), scalar_like(kIgnoredLabel, labels));
  const Tensor log_probability = log_softmax(rows, 1);
  const Tensor picked = at_label(log_probability, is_label);
  // A label that matches no class divides 0 by 0.
  Tensor likelihood = picked / (sum(is_label, {1}) + is_ignored);
  if (label_smoothing > 0) {
    const Tensor of_label = likelihood * (1 - label_smoothing);
    const Tensor of_all = mean(log_probability, {1}) * label_smoothing;
    likelihood = of_label + where(is_ignored, scalar(0, rows), of_all);
  }
  const Tensor counted = maximum(sum(logical_not(is_ignored)), scalar(1, rows));
  const Tensor share = static_cast<float>(-rows.dim(0)) / counted;
  return mean(likelihood) * share;
}

Tensor binary_cross_entropies(const Tensor& logits, const Tensor& targets) {
  const Tensor x = widened_beside("binary_cross_entropy_with_logits", logits, targets);
  const Tensor of_positive = softplus(-x);
  return of_positive + x * (1 - targets);
}

Tensor squared_errors(const Tensor& x, const Tensor& targets) {
  const Tensor error = widened_beside("mse_loss", x, targets) - targets;
  return error * error;
}

Tensor absolute_errors(const Tensor& x, const Tensor& targets) {
  return abs(widened_beside("l1_loss", x, targets) - targets);
}

Tensor binary_cross_entropy_with_logits(const Tensor& logits, const Tensor& targets) {
  return mean(binary_cross_entropies(logits, targets));
}
Tensor mse_loss(const Tensor& x, const Tensor& targets) { return mean(squared_errors(x, targets)); }
Tensor l1_loss(const Tensor& x, const Tensor& targets) { return mean(absolute_errors(x, targets)); }

}  // namespace tandem
