// These are composites: their gradients and their fusion come from the ops they call.
#include <numeric>

#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {

Tensor log_softmax(const Tensor& x, int axis) {
  require_axis("log_softmax", x.type(), axis);
  const Tensor shifted = x - max(x.detach(), {axis}, KeepDims::kYes);
  return shifted - log(sum(exp(shifted), {axis}, KeepDims::kYes));
}

Tensor cross_entropy(const Tensor& logits, const Tensor& labels, float label_smoothing) {
  require_rank("cross_entropy", "logits tensor", logits.type(), 2, "[N, classes]");
  const int64_t classes = logits.dim(1);
  if (const TensorType wanted(DType::kI64, {logits.dim(0)}); labels.type() != wanted) {
    fail("cross_entropy: logits {} need labels {}, not {}", logits.type(), wanted, labels.type());
  }
  if (!(label_smoothing >= 0 && label_smoothing <= 1)) {
    fail("cross_entropy: label smoothing must be between 0 and 1, not {}", label_smoothing);
  }

  std::vector<int64_t> numbers(classes);
  std::iota(numbers.begin(), numbers.end(), 0);
  const Tensor class_numbers =
      Tensor::from_memory({DType::kI64, {classes}}, numbers.data(), logits.device());
  const Tensor is_label = equal(reshape(labels, {-1, 1}), class_numbers);
  const Tensor log_probability = log_softmax(logits, 1);
  // Selecting, where a product would turn a masked class's -inf into NaN.
  const Tensor picked = sum(where(is_label, log_probability, full({}, 0, logits.device())), {1});
  // A label that matches no class divides 0 by 0.
  Tensor likelihood = picked / sum(is_label, {1});
  if (label_smoothing > 0) {
    const Tensor of_label = likelihood * (1 - label_smoothing);
    likelihood = of_label + mean(log_probability, {1}) * label_smoothing;
  }
  return -mean(likelihood);
}

}  // namespace tandem
