// The normalisations, and dropout, which also differs between training and evaluation.
#include "integration/imported/operators/table.h"
#include "ops/apply.h"
#include "ops/defs/dropout.h"
#include "ops/defs/functions.h"
#include "ops/updates.h"
#include "runtime/random.h"

namespace tandem::imported {
namespace {

constexpr float kEpsilon = 1e-5F;

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Values batch_normalization(const Call& call) {
  const Surroundings& around = call.surroundings();
  const bool says_training =
      call.opset() < 14 ? call.node().outputs.size() > 1 : call.flag("training_mode");
  const bool trains = around.purpose == Purpose::kAsWritten
                          ? says_training
                          : around.purpose == Purpose::kTraining && !call.is_folded();
  const float epsilon = call.number("epsilon", kEpsilon);
  const ElementType type = call.input(0).type();
  Tensor mean = call.operand(3);
  Tensor variance = call.operand(4);
  if (!trains) {
    const Tensor y = batch_norm_inference(call.operand(0), call.operand(1), call.operand(2), mean,
                                          variance, epsilon);
    return {{y, type}, call.input(3), call.input(4)};
  }
  // ONNX's momentum is the share of the old value.
  const float kept = call.number("momentum", 0.9F);
  const BatchNormResult batch =
      batch_norm_training(call.operand(0), call.operand(1), call.operand(2), epsilon);
  const auto blend = [&](size_t output, const Tensor& old, const Tensor& now) {
    return call.wants(output) ? Value(old * kept + now * (1 - kept), type) : Value();
  };
  Values results{{batch.output, type},
                 blend(1, mean, batch.mean),
                 blend(2, variance, batch.variance),
                 {batch.mean, type},
                 {batch.variance, type}};
  if (around.purpose == Purpose::kTraining && around.updates_statistics &&
      !call.input(3).is_constant() && !call.input(4).is_constant()) {
    update_running_statistics(mean, variance, batch, 1 - kept);
  }
  return results;
}

Values layer_normalization(const Call& call) {
  const Value& x = call.input(0);
  const int first = axis_of(call.integer("axis", -1), x.rank());
  const auto [standard, centre, inverse] =
      standardize(call.operand(0), axes_from(first, x.rank()), call.number("epsilon", kEpsilon));
  const Tensor scaled = standard * call.operand(1);
  const Tensor y = call.has_input(2) ? scaled + call.operand(2) : scaled;
  if (y.shape() != x.shape())
    fail("the scale and the bias must broadcast to {}", format_shape(x.shape()));
  return {{y, x.type()}, {centre, ElementType::kFloat}, {inverse, ElementType::kFloat}};
}

Values instance_normalization(const Call& call) {
  const Value& x = call.input(0);
  Shape per_channel(axis_of(-1, x.rank()), 1);
  if (x.rank() < 3) fail("the input is {}, but must be [N, C, ...]", format_shape(x.shape()));
  per_channel[0] = x.shape()[1];
  const Tensor standard =
      standardize(call.operand(0), axes_from(2, x.rank()), call.number("epsilon", kEpsilon)).output;
  return call.result(standard * reshape(call.operand(1), per_channel) +
                     reshape(call.operand(2), per_channel));
}

// Before opset 12, a node does not say whether it is for training.
Values dropout(const Call& call) {
  const Surroundings& around = call.surroundings();
  const std::vector<float> rate = call.numbers("ratio", 1).value_or(std::vector{0.5F});
  require_count("ratio", rate.size(), 1);
  const bool says_training = call.opset() < 12
                                 ? around.purpose == Purpose::kTraining
                                 : call.has_input(2) && call.sizes("training_mode", 2) != Shape{0};
  if (!says_training || around.purpose == Purpose::kEvaluation || rate[0] == 0 ||
      call.is_folded()) {
    if (!call.wants(1)) return {call.input(0)};
    const Tensor ones = full({DType::kF32, call.input(0).shape()}, 1, call.device());
    return {call.input(0), {ones, call.opset() < 10 ? call.input(0).type() : ElementType::kBool}};
  }
  if (!(rate[0] > 0 && rate[0] < 1))
    fail("the ratio is {}, but must be at least 0 and below 1", rate[0]);
  const Tensor x = call.operand(0);
  Random random{around.seed, static_cast<uint64_t>(call.node().outputs[0])};
  const Tensor mask =
      apply_one(KeepMask{x.type(), rate[0], static_cast<uint32_t>(random.bits())}, {around.draw});
  return {{where(mask, x * (1 / (1 - rate[0])), call.scalar(0)), call.input(0).type()},
          {mask, ElementType::kBool}};
}

}  // namespace

Operators normalization_operators() {
  return {
      {.name = "BatchNormalization",
       .run = batch_normalization,
       .learned = operands(1, 2),
       .statistics = operands(3, 4)},
      {"Dropout", dropout, operands(1, 2)},
      {.name = "InstanceNormalization", .run = instance_normalization, .learned = operands(1, 2)},
      {.name = "LayerNormalization", .run = layer_normalization, .learned = operands(1, 2)}};
}

}  // namespace tandem::imported
