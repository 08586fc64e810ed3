#include "integration/importers/fixed_batch.h"

#include <algorithm>

#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

// The axis along which a value grows with the batch, if it grows along just one.
std::optional<int> batch_axis(const FixedBatch& batch, const Shape& old, const Shape& now) {
  for (int axis = 0; axis < old.size(); ++axis) {
    Shape grown = old;
    grown[axis] = count_elements({old[axis] / batch.fixed, batch.wanted});
    if (old[axis] % batch.fixed == 0 && grown == now) return axis;
  }
  return std::nullopt;
}

bool is_among(std::string_view op, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, op) > 0;
}

// An operand that holds the samples one after another along an axis.
struct Samples {
  size_t input;
  int axis;
  // At the fixed batch size.
  const Shape& shape;
};

// The place of the axis in the node's list of them, if it is there.
std::optional<size_t> place_among_axes(const Call& call, const Samples& samples, size_t count) {
  const int rank = static_cast<int>(samples.shape.size());
  const std::vector<int> axes =
      axes_of(call.sizes("axes", 3, all_axes(static_cast<int>(count))), rank);
  const auto found = std::ranges::find(axes, samples.axis);
  return found != axes.end() ? std::optional<size_t>(found - axes.begin()) : std::nullopt;
}

// Whether each sample's part of the results comes from its own part of the operand alone, given
// that every result grows along one axis. An operator that is not named here is taken to mix them.
bool keeps_apart(const Call& call, const Samples& samples, const Shape& old_output) {
  const std::string& op = call.node().op;
  if (find_operator(op)->is_shown_apart_by_shapes) return true;
  const auto& [input, axis, shape] = samples;
  if (const auto own_rule = find_operator(op)->keeps_apart) return own_rule(call, input, axis);
  const int rank = static_cast<int>(shape.size());
  const auto named = [&](int64_t fallback) {
    return axis_of(call.integer("axis", fallback), rank);
  };
  const bool keeps_size = old_output.size() == rank && old_output[axis] == shape[axis];
  if (op == "Concat") return axis != named(0) || call.input_count() == 1;
  if (op == "Gather" || op == "GatherElements") return input == 1 || axis != named(0);
  if (op == "GatherND") {
    const int64_t batches = call.integer("batch_dims", 0);
    if (input == 1) return axis < rank - 1;
    return axis < batches || axis >= batches + call.input(1).shape().back();
  }
  if (input != 0) return false;
  if (is_among(op, {"Reshape", "Flatten", "Conv", "MaxPool", "AveragePool", "BatchNormalization",
                    "InstanceNormalization"})) {
    // A pool's indices count on through the batch.
    return axis == 0 && !(op == "MaxPool" && call.wants(1));
  }
  if (is_among(op, {"Hardmax", "LogSoftmax", "Softmax"}))
    return call.opset() < 13 ? axis < named(1) : axis != named(-1);
  if (op == "LayerNormalization" || op == "RMSNormalization") return axis < named(-1);
  if (op == "CumSum") return axes_of(call.sizes("axis", 1), rank) != std::vector{axis};
  if (op == "Trilu") return axis < rank - 2;
  if (op == "Split") return axis != named(0);
  if (op == "Tile") return keeps_size;
  if (op == "Resize" || op == "Upsample") {
    const Attribute* mapping = call.attribute("coordinate_transformation_mode");
    return keeps_size && axis == 0 && (mapping == nullptr || !mapping->text.starts_with("tf_"));
  }
  if (op == "Slice") {
    const std::optional<size_t> place =
        place_among_axes(call, samples, call.integers("starts", 1).value_or(Shape()).size());
    const std::optional<Shape> steps = call.integers("steps", 4);
    return !place || (keeps_size && call.integers("starts", 1)->at(*place) == 0 &&
                      (!steps || steps->at(*place) == 1));
  }
  if (op == "Pad") {
    const std::optional<size_t> place = place_among_axes(call, samples, rank);
    return !place || (keeps_size && call.sizes("pads", 1).at(*place) == 0);
  }
  return false;
}

}  // namespace

Values FixedBatch::run_node(const Node& node, int opset, Values inputs,
                            const std::function<Values(Values)>& run) const {
  const ValueNumber first_output =
      *std::ranges::find_if(node.outputs, [](ValueNumber v) { return v != kAbsent; });
  const Shape& old_output = shapes[first_output];
  const Surroundings none;
  bool has_samples = false;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined() || inputs[i].is_constant() ||
        has_input(find_operator(node.op)->unread, i))
      continue;
    const Shape& old_input = shapes[node.inputs[i]];
    if (inputs[i].shape() == old_input) continue;
    has_samples = true;
    const std::optional<int> axis = batch_axis(*this, old_input, inputs[i].shape());
    if (!axis || !keeps_apart({node, opset, inputs, /*is_folded=*/false, none},
                              {i, *axis, old_input}, old_output)) {
      fail("it would mix the samples of a batch");
    }
  }
  // Samples must not share their random numbers, so those have to grow with the batch too.
  if (!has_samples && !find_operator(node.op)->is_random) return run(std::move(inputs));
  if (node.op == "Reshape" && !old_output.empty()) {
    Shape shape = old_output;
    shape[0] = count_elements({shape[0] / fixed, wanted});
    inputs.resize(2);
    inputs[1] = Value::constant(Array::of(shape, {std::ssize(shape)}));
  }
  Values results = run(std::move(inputs));
  for (size_t i = 0; i < std::min(results.size(), node.outputs.size()); ++i) {
    if (node.outputs[i] == kAbsent || !results[i].defined()) continue;
    const Shape& old = shapes[node.outputs[i]];
    if (batch_axis(*this, old, results[i].shape())) continue;
    fail("it gives {} for a batch of {}, and {} for a batch of {}", format_shape(old), fixed,
         format_shape(results[i].shape()), wanted);
  }
  return results;
}

}  // namespace tandem::imported
