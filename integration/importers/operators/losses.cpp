// The losses of a model that computes its own. The scores are [N, classes, ...].
#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/loss.h"

namespace tandem::imported {
namespace {

Values likelihood_loss(const Call& call, const Tensor& log_probabilities) {
  Shape shape = call.input(0).shape();
  const int64_t classes = shape[axis_of(1, call.input(0).rank())];
  shape.erase(shape.begin() + 1);
  require_shape("the tensor of labels", call.input(1), shape);
  const Tensor given = reshape(cast(call.operand(1), DType::kI64), {-1});
  const Tensor counts =
      call.attribute("ignore_index") != nullptr
          ? logical_not(equal(given, scalar_like(call.integers("ignore_index")->at(0), given)))
          : full(given.type().with(DType::kBool), 1, given.device());
  const Value labels(where(counts, given, scalar_like(0, given)), DType::kI64);
  call.require_within(call.is_folded() ? labels.as_constant() : labels, 0, classes - 1,
                      {"the label ", fmt::format(" is outside the {} classes", classes)});

  const Tensor rows = class_rows(log_probabilities, 1);
  const Tensor zero = scalar(0, rows);
  Tensor losses = where(counts, -at_label(rows, is_at_label(rows, labels.tensor())), zero);
  Tensor weights = counts;
  if (call.has_input(2)) {
    require_shape("the list of weights", call.input(2), {classes});
    weights = where(counts, gather(call.operand(2), labels.tensor(), 0), zero);
    losses = losses * weights;
  }
  const std::string_view reduction = call.choice("reduction", {"mean", "sum", "none"});
  if (reduction == "none") return call.result(reshape(losses, shape));
  const Tensor total = sum(losses);
  if (reduction == "sum") return call.result(total);
  // A batch in which every label is ignored must not end the run.
  const Tensor weight = sum(weights);
  return call.result(total / (weight + equal(weight, zero)));
}

Values softmax_loss(const Call& call) {
  const Tensor log_probabilities = log_softmax(call.wide_operand(0), 1);
  return {likelihood_loss(call, log_probabilities)[0], call.result(log_probabilities)[0]};
}

}  // namespace

Operators loss_operators() {
  return {{"NegativeLogLikelihoodLoss",
           [](const Call& call) { return likelihood_loss(call, call.wide_operand(0)); }},
          {"SoftmaxCrossEntropyLoss", softmax_loss}};
}

}  // namespace tandem::imported
