#include "integration/imported/fixed_batch.h"

#include <algorithm>

#include "integration/imported/operators/table.h"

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

// For the operators that would mix samples and still give a result of the expected shape.
bool mixes_along(const Call& call, int axis, const Shape& old_input, const Shape& old_output) {
  const std::string& op = call.node().op;
  const auto named = [&](int64_t fallback) {
    return axis_of(call.integer("axis", fallback), static_cast<int>(old_input.size()));
  };
  if (op == "Reshape" || op == "Flatten") return axis != 0;
  if (op == "Concat" || op == "Tile")
    return axis >= old_output.size() || old_output[axis] != old_input[axis];
  if (op == "Softmax" || op == "LogSoftmax")
    return call.opset() < 13 ? axis >= named(1) : axis == named(-1);
  if (op == "LayerNormalization") return axis >= named(-1);
  return op == "CumSum" &&
         axes_of(call.sizes("axis", 1), static_cast<int>(old_input.size())) == std::vector{axis};
}

}  // namespace

Values FixedBatch::run_node(const Node& node, int opset, Values inputs,
                            const std::function<Values(Values)>& run) const {
  size_t grown = 0;
  const auto has_grown = [&](size_t i) {
    return inputs[i].defined() && !has_input(find_operator(node.op)->unread, i) &&
           inputs[i].shape() != shapes[node.inputs[i]];
  };
  while (grown < inputs.size() && (!has_grown(grown) || inputs[grown].is_constant())) ++grown;
  if (grown == inputs.size() || node.outputs[0] == kAbsent) return run(std::move(inputs));

  const Shape& old_input = shapes[node.inputs[grown]];
  const Shape& old_output = shapes[node.outputs[0]];
  const std::optional<int> axis = batch_axis(*this, old_input, inputs[grown].shape());
  if (!axis ||
      mixes_along({node, opset, inputs, /*is_folded=*/false, {}}, *axis, old_input, old_output)) {
    fail("it would mix the samples of a batch");
  }
  if (node.op == "Reshape" && !old_output.empty()) {
    Shape shape = old_output;
    shape[0] = count_elements({shape[0] / fixed, wanted});
    inputs.resize(2);
    inputs[1] = Value::constant(Array::of(shape, {std::ssize(shape)}));
  }
  Values results = run(std::move(inputs));
  if (!batch_axis(*this, old_output, results[0].shape())) {
    fail("it gives {} for a batch of {}, and {} for a batch of {}", format_shape(old_output), fixed,
         format_shape(results[0].shape()), wanted);
  }
  return results;
}

}  // namespace tandem::imported
