#include "integration/importers/operators/table.h"
#include "ops/core/updates.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"

namespace tandem::imported {
namespace {

constexpr float kEpsilon = 1e-5F;

std::vector<int> axes_from(int first, int rank) {
  std::vector<int> axes;
  for (int axis = first; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

// The kernels of batch norm take no doubles, so those go through maps and reductions.
Tensor normalized(const Call& call, const Tensor& mean, const Tensor& variance) {
  const Tensor x = call.operand(0);
  const float epsilon = call.number("epsilon", kEpsilon);
  const auto given = [&](const Tensor& per_channel) {
    return cast(per_channel, scalar_type(x.dtype()));
  };
  if (x.dtype() != DType::kF64) {
    return batch_norm_inference(x, given(call.operand(1)), given(call.operand(2)), given(mean),
                                given(variance), epsilon);
  }
  Shape shape(axis_of(-1, x.type().rank()), 1);
  shape.at(0) = x.dim(1);
  const auto along = [&](const Tensor& per_channel) { return reshape(given(per_channel), shape); };
  return (x - along(mean)) * along(call.operand(1) / sqrt(variance + epsilon)) +
         along(call.operand(2));
}

BatchNormResult normalized_by_batch(const Call& call) {
  const Tensor x = call.operand(0);
  if (x.dtype() != DType::kF64) {
    return batch_norm_training(x, cast(call.operand(1), DType::kF32),
                               cast(call.operand(2), DType::kF32),
                               call.number("epsilon", kEpsilon));
  }
  if (x.type().elements() == x.dim(1)) fail("it cannot train on one value in each channel");
  std::vector<int> axes = axes_from(1, x.type().rank());
  axes[0] = 0;
  const Tensor centre = mean(x, axes, KeepDims::kYes);
  const Tensor variance = mean((x - centre) * (x - centre), axes);
  const Tensor flat = reshape(centre, {-1});
  return {normalized(call, flat, variance), flat.detach(), variance.detach()};
}

Values batch_normalization(const Call& call) {
  if (call.input(0).rank() < 2)
    fail("the input is {}, but must be [N, C, ...]", format_shape(call.input(0).shape()));
  const Surroundings& around = call.surroundings();
  // PyTorch exports a layer that keeps no running statistics with literals in their place.
  const bool has_statistics = !call.input(3).is_constant() && !call.input(4).is_constant();
  const bool trains = says_training(call.node(), call.opset()) &&
                      (around.purpose != Purpose::kEvaluation || !has_statistics);
  const DType type = call.input(0).type();
  Tensor mean = call.operand(3);
  Tensor variance = call.operand(4);
  if (!trains) return {{normalized(call, mean, variance), type}, call.input(3), call.input(4)};
  // ONNX's momentum is the share of the old value.
  const float kept = call.number("momentum", 0.9F);
  const BatchNormResult batch = normalized_by_batch(call);
  const auto blend = [&](size_t output, const Tensor& old, const Tensor& now) {
    return call.wants(output) ? Value(old * kept + now * (1 - kept), call.input(3).type())
                              : Value();
  };
  Values results{{batch.output, type},
                 blend(1, mean, batch.mean),
                 blend(2, variance, batch.variance),
                 {batch.mean, type},
                 {batch.variance, type}};
  if (around.purpose == Purpose::kTraining && around.updates_statistics && has_statistics)
    update_running_statistics(mean, variance, batch, 1 - kept);
  return results;
}

Values layer_normalization(const Call& call) {
  const Value& x = call.input(0);
  const int first = axis_of(call.integer("axis", -1), x.rank());
  const std::vector<int> axes = axes_from(first, x.rank());
  const float epsilon = call.number("epsilon", kEpsilon);
  const Tensor scaled = standardize(call.operand(0), axes, epsilon) * call.operand(1);
  const Tensor y = call.has_input(2) ? scaled + call.operand(2) : scaled;
  if (y.shape() != x.shape())
    fail("the scale and the bias must broadcast to {}", format_shape(x.shape()));
  if (!call.wants(1) && !call.wants(2)) return call.result(y);
  const Tensor centre = mean(call.operand(0), axes, KeepDims::kYes);
  const Tensor centred = call.operand(0) - centre;
  const Tensor inverse = 1 / sqrt(mean(centred * centred, axes, KeepDims::kYes) + epsilon);
  return {{y, x.type()}, {centre, DType::kF32}, {inverse, DType::kF32}};
}

Values instance_normalization(const Call& call) {
  const Value& x = call.input(0);
  Shape per_channel(axis_of(-1, x.rank()), 1);
  if (x.rank() < 3) fail("the input is {}, but must be [N, C, ...]", format_shape(x.shape()));
  per_channel[0] = x.shape()[1];
  const Tensor standard =
      standardize(call.operand(0), axes_from(2, x.rank()), call.number("epsilon", kEpsilon));
  return call.result(standard * reshape(call.operand(1), per_channel) +
                     reshape(call.operand(2), per_channel));
}

// Before opset 21, the scale and the bias have a value for each group.
Values group_normalization(const Call& call) {
  const Value& x = call.input(0);
  const int64_t groups = call.integer("num_groups");
  if (x.rank() < 2 || groups < 1 || x.shape()[1] % groups != 0)
    fail("the input {} does not divide into {} groups", format_shape(x.shape()), groups);
  const Tensor grouped =
      reshape(call.operand(0), {x.shape()[0], groups, x.shape()[1] / groups, -1});
  const Tensor standard = standardize(grouped, {2, 3}, call.number("epsilon", kEpsilon));
  const auto along = [&](size_t input) { return reshape(call.operand(input), {groups, -1, 1}); };
  const Tensor scaled = standard * along(1);
  return call.result(reshape(scaled + along(2), x.shape()));
}

Values rms_normalization(const Call& call) {
  const Tensor x = call.wide_operand(0);
  const int rank = x.type().rank();
  const Tensor square =
      mean(x * x, axes_from(axis_of(call.integer("axis", -1), rank), rank), KeepDims::kYes);
  const Tensor standard = x * (1 / sqrt(square + call.number("epsilon", kEpsilon)));
  const Tensor y = standard * call.operand(1);
  if (y.shape() != x.shape()) fail("the scale must broadcast to {}", format_shape(x.shape()));
  return {{y, call.input(1).type()}};
}

}  // namespace

bool says_training(const Node& batch_norm, int opset) {
  if (opset < 14) return batch_norm.outputs.size() > 1;
  const auto mode = batch_norm.attributes.find("training_mode");
  return mode != batch_norm.attributes.end() && mode->second.integers != Shape{0};
}

Operators normalization_operators() {
  return {
      {.name = "BatchNormalization",
       .run = batch_normalization,
       .learned = operands(1, 2),
       .statistics = operands(3, 4)},
      {.name = "GroupNormalization",
       .run = group_normalization,
       .learned = operands(1, 2),
       .keeps_apart = along_first_axis},
      {.name = "RMSNormalization", .run = rms_normalization, .learned = operands(1)},
      {.name = "InstanceNormalization", .run = instance_normalization, .learned = operands(1, 2)},
      {.name = "LayerNormalization", .run = layer_normalization, .learned = operands(1, 2)}};
}

}  // namespace tandem::imported
