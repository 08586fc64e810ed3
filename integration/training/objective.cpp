#include "integration/training/objective.h"

#include <limits>

#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/loss.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

Tensor losses_of_elements(LossKind kind, const Tensor& x, const Tensor& labels) {
  const auto losses = kind == LossKind::kBce   ? binary_cross_entropies
                      : kind == LossKind::kMse ? squared_errors
                                               : absolute_errors;
  return losses(x, reshape(labels, x.shape()));
}

// The first of equals wins, as in an argmax, so a model that gives all classes the same score is
// not always right. A row with a NaN is wrong.
Tensors scores_of_classes(const Tensor& rows, const Tensor& labels, bool counts_hits) {
  const Tensor is_label = is_at_label(rows, labels);
  const Tensor losses = -at_label(log_softmax(rows, 1), is_label);
  const Tensor counts = greater(labels, scalar_like(-1, labels));
  if (!counts_hits) return {losses, counts};
  const Tensor own = reshape(at_label(rows, is_label), {-1, 1});
  const Tensor is_earlier = greater(reshape(labels, {-1, 1}), counting(rows.dim(1), rows.device()));
  const Tensor ties_earlier = logical_and(equal(rows, own), is_earlier);
  const Tensor rank = sum(logical_or(greater(rows, own), ties_earlier), {1});
  const Tensor may_hit = logical_and(equal(losses, losses), counts);
  const auto hits = [&](float top) {
    return logical_and(greater(scalar(top, rank), rank), may_hit);
  };
  return {losses, counts, hits(1), hits(5)};
}

}  // namespace

Tensor Objective::prediction(TensorSpan outputs) const {
  Tensor x = cast(outputs[0], DType::kF32);
  if (takes_probabilities) x = log(maximum(x, scalar(std::numeric_limits<float>::min(), x)));
  const bool has_one_label =
      kind == LossKind::kCrossEntropy && labels && labels->type.elements() == 1;
  return has_one_label ? reshape(x, {-1, classes}) : x;
}

Tensor Objective::loss(TensorSpan outputs, const Tensor& given_labels) const {
  const LayerName scope("loss");
  if (is_stand_in) {
    Tensor total = scalar(0, outputs[0]);
    for (const Tensor& output : outputs) total = total + mean(abs(cast(output, DType::kF32)));
    return total;
  }
  const Tensor x = prediction(outputs);
  if (kind == LossKind::kOutput) return x.type().rank() == 0 ? x : mean(x);
  if (kind != LossKind::kCrossEntropy) return mean(losses_of_elements(kind, x, given_labels));
  return cross_entropy(class_rows(x, std::min(class_axis, x.type().rank() - 1)),
                       reshape(given_labels, {-1}), label_smoothing);
}

Tensors Objective::scores(TensorSpan outputs, const Tensor& given_labels, bool counts_hits) const {
  if (!labels) return {loss(outputs, given_labels)};
  const LayerName scope("loss");
  const Tensor x = prediction(outputs);
  Tensors all;
  if (kind == LossKind::kCrossEntropy) {
    all = scores_of_classes(class_rows(x, std::min(class_axis, x.type().rank() - 1)),
                            reshape(given_labels, {-1}), counts_hits);
  } else {
    all = {losses_of_elements(kind, x, given_labels), full(x.type(), 1, x.device())};
  }
  if (kind == LossKind::kBce && counts_hits) {
    const Tensor is_true = greater(reshape(given_labels, x.shape()), scalar(0.5F, x));
    const Tensor agrees = equal(greater(x, scalar(0, x)), is_true);
    all.push_back(logical_and(equal(x, x), agrees));
  }
  for (Tensor& score : all) {
    score = reshape(score, {x.dim(0), -1});
    if (score.dim(1) > 1) score = sum(score, {1});
  }
  return all;
}

Tensor Objective::random_labels(int64_t rows, Random& random, Device device) const {
  const TensorType type = labels->for_rows(rows);
  if (kind == LossKind::kMse || kind == LossKind::kL1)
    return random_normal(type, random.bits(), 1, device);
  std::vector<std::byte> bytes(type.bytes());
  for (int64_t i = 0; i < type.elements(); ++i)
    Number(type.dtype(), random.below(kind == LossKind::kBce ? 2 : classes)).store(bytes.data(), i);
  return Tensor::from_memory(type, bytes.data(), device);
}

std::string Objective::describe() const {
  if (is_stand_in) return "a stand-in loss";
  if (kind == LossKind::kCrossEntropy) return fmt::format("{} classes", classes);
  return kind == LossKind::kOutput ? "the model's own loss" : fmt::format("{} loss", kind);
}

}  // namespace tandem
