#include "integration/training/choose_objective.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/importers/head.h"
#include "ops/loops/program.h"
#include "runtime/session.h"

namespace tandem {
namespace {

// With "N" for the batch.
std::string batch_shape(const Shape& shape) {
  return shape.size() < 2 ? "[N]"
                          : fmt::format("[N,{}]", fmt::join(shape.begin() + 1, shape.end(), ","));
}

Shape without_axis(Shape shape, int axis) {
  shape.erase(shape.begin() + axis);
  return shape;
}

// The shapes are of one sample, and axes of size 1 make no difference.
int find_class_axis(const LossFlags& flags, const Shape& output, const Split* data) {
  const int rank = static_cast<int>(output.size());
  std::vector<int> axes;
  for (int axis = 1; axis < rank; ++axis) {
    if (output[axis] > 1 &&
        (!flags.class_axis || axis == *flags.class_axis || axis == *flags.class_axis + rank))
      axes.push_back(axis);
  }
  if (axes.empty()) {
    fail("its output, {}, has no axis {}of two or more classes", batch_shape(output),
         flags.class_axis ? fmt::format("{} ", *flags.class_axis) : "");
  }
  // As in [N, tokens, classes] and [N, classes, H, W].
  if (data == nullptr) return rank == 3 ? axes.back() : axes.front();
  const Shape labels = data->label_shape();
  std::erase_if(axes,
                [&](int axis) { return squeezed(without_axis(output, axis)) != squeezed(labels); });
  if (axes.empty()) {
    fail(
        "its output is {} and the labels are {}, but they must have every axis except that of the "
        "classes",
        batch_shape(output), batch_shape(labels));
  }
  if (axes.size() > 1) {
    fail("with the labels {}, the classes could be axis {} of its output, {}: give --class-axis",
         batch_shape(labels), fmt::join(axes, " or "), batch_shape(output));
  }
  return axes[0];
}

// `output` is of one sample.
Objective with_labels(const LossFlags& flags, const Shape& output, int class_axis,
                      const Split* data) {
  Objective objective{
      .kind = flags.kind(), .scored = {0}, .label_smoothing = flags.label_smoothing};
  if (flags.kind() == LossKind::kCrossEntropy) {
    objective.class_axis = class_axis;
    objective.classes = output[class_axis];
    objective.labels = {
        "labels",
        {DType::kI64, data != nullptr ? data->label_shape() : without_axis(output, class_axis)}};
  } else {
    objective.labels = {"labels", {DType::kF32, output}};
  }
  const Shape needed =
      flags.kind() == LossKind::kCrossEntropy ? without_axis(output, class_axis) : output;
  if (data != nullptr && squeezed(data->label_shape()) != squeezed(needed))
    fail("its output needs labels {}, and they are {}", batch_shape(needed),
         batch_shape(data->label_shape()));
  return objective;
}

size_t find_output(const LossFlags& flags, const std::vector<std::string_view>& names) {
  if (flags.output.empty() && names.size() == 1) return 0;
  const auto found = std::ranges::find(names, flags.output);
  if (found != names.end()) return found - names.begin();
  if (!flags.output.empty()) fail("it has no output {:?}, only {}", flags.output, names);
  fail("it has {} outputs, {}: name one, as in --loss {}:NAME", names.size(), names, flags.kind());
}

Objective fit_to_network(const TrainOptions& options, imported::Network& network,
                         const std::vector<Shape>& shapes, const Split* data) {
  const LossFlags& flags = options.loss;
  std::vector<std::string_view> names;
  names.reserve(network.outputs.size());
  for (const imported::ValueNumber output : network.outputs) names.push_back(network.names[output]);
  const size_t number = find_output(flags, names);
  const imported::ValueNumber output = network.outputs[number];
  Shape shape = shapes[output];
  if (imported::count_elements(shape) == 0) fail("its output has no elements");
  if (flags.kind() == LossKind::kOutput) return {.kind = flags.kind(), .scored = {number}};
  if (shape.empty() || std::exchange(shape[0], 1) != shapes[network.inputs[0].value][0])
    fail("its output, {}, does not have the batch as its first axis", format_shape(shapes[output]));

  const int axis =
      flags.kind() == LossKind::kCrossEntropy ? find_class_axis(flags, shape, data) : 0;
  Objective objective = with_labels(flags, shape, axis, data);
  objective.scored = {number};
  const imported::Head head =
      flags.kind() == LossKind::kCrossEntropy ? adopt_class_head(network, output, axis, shapes)
      : flags.kind() == LossKind::kBce        ? adopt_binary_head(network, output, shapes)
                                              : imported::Head();
  if (!head.objection.empty()) fail("{}", head.objection);
  objective.takes_probabilities = head.gives_probabilities;
  return objective;
}

std::string unsuitable(const TrainOptions& options, const InputError& reason) {
  return fmt::format("the loss, {}, does not suit {}: {}", options.loss.kind(), options.model,
                     reason.what());
}

[[noreturn]] void refuse_loss(const TrainOptions& options, const InputError& reason) {
  fail(
      "{}. --loss takes cross-entropy, bce, mse, l1 or output, each perhaps with :NAME of an "
      "output",
      unsuitable(options, reason));
}

}  // namespace

Objective objective_of_built_in(const TrainOptions& options, int64_t classes,
                                const Split* data) try {
  find_output(options.loss, {"logits"});
  if (options.loss.kind() == LossKind::kOutput) fail("it computes no loss of its own");
  if (options.loss.class_axis) find_class_axis(options.loss, {1, classes}, data);
  return with_labels(options.loss, {1, classes}, 1, data);
} catch (const InputError& reason) {
  refuse_loss(options, reason);
}

Objective objective_of_file(const TrainOptions& options, imported::Network& network,
                            const imported::BatchLayout& layout, const Split* data) try {
  Objective objective = fit_to_network(options, network, layout.value_shapes(), data);
  if (data == nullptr && objective.classes > 0 && objective.labels->type.elements() > 1) {
    notice(
        "the loss is cross-entropy at each of a sample's {} places, with axis {} as its {} classes",
        objective.labels->type.elements(), objective.class_axis, objective.classes);
  }
  return objective;
} catch (const InputError& reason) {
  if (data != nullptr || options.loss.given || options.loss.class_axis)
    refuse_loss(options, reason);
  notice("{}. To time the step, the mean size of each output's values stands in for the loss",
         unsuitable(options, reason));
  Objective stand_in{.kind = LossKind::kL1, .is_stand_in = true};
  for (size_t i = 0; i < network.outputs.size(); ++i) {
    if (imported::count_elements(layout.value_shapes()[network.outputs[i]]) > 0)
      stand_in.scored.push_back(i);
  }
  if (stand_in.scored.empty()) fail("no output of {} has any elements", options.model);
  return stand_in;
}

}  // namespace tandem
