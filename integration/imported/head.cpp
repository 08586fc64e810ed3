#include "integration/imported/head.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/imported/operators/table.h"

namespace tandem::imported {
namespace {

bool is_among(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

// Its results stay within the range of its first input.
bool keeps_range(const Node& node) {
  return find_operator(node.op)->keeps_values ||
         is_among(node, {"AveragePool", "Concat", "Gather", "GlobalAveragePool", "GlobalMaxPool",
                         "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin", "Resize", "Split",
                         "Upsample"});
}

// Null if an input or a weight is at the end of the way back.
const Node* last_arithmetic(const Network& network, ValueNumber output) {
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    if (std::ranges::count(node->outputs, output) == 0) continue;
    if (!keeps_range(*node) || node->input(0) == kAbsent) return &*node;
    output = node->inputs[0];
  }
  return nullptr;
}

bool gives_floats(const Node& node) {
  return !is_among(node, {"And", "Equal", "Greater", "GreaterOrEqual", "IsNaN", "Less",
                          "LessOrEqual", "Not", "Or", "Xor"});
}

bool runs_over_classes(const Node& softmax, int opset, const Shape& shape, int64_t classes) {
  const Surroundings none;
  const Call call(softmax, opset, {}, /*is_folded=*/false, none);
  const int rank = static_cast<int>(shape.size());
  const int axis = axis_of(call.integer("axis", opset < 13 ? 1 : -1), rank);
  return axis > 0 && shape[axis] == classes &&
         (opset >= 13 || elements_of(shape, axis, rank) == classes);
}

}  // namespace

// Nodes that only move elements may follow it.
void drop_final_softmax(Network& network, ValueNumber output, const std::vector<Shape>& shapes) {
  if (shapes[output].size() < 2) return;
  const int64_t classes = shapes[output][class_axis(shapes[output])];
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    if (node->outputs[0] != output) {
      if (std::ranges::count(node->inputs, output) > 0 && node->op != "Shape") return;
    } else if (find_operator(node->op)->keeps_values) {
      output = node->inputs[0];
    } else {
      if (node->op == "Softmax" && runs_over_classes(*node, network.opset, shapes[output], classes))
        node->op = "Identity";
      return;
    }
  }
}

std::string objection_to_cross_entropy(const Network& network, const std::vector<Shape>& shapes) {
  if (network.outputs.size() > 1) {
    std::vector<std::string_view> names;
    names.reserve(network.outputs.size());
    for (const ValueNumber output : network.outputs) names.push_back(network.names[output]);
    return fmt::format("it has {} outputs, {}", names.size(), names);
  }
  const ValueNumber output = network.outputs[0];
  const Shape& shape = shapes[output];
  if (shape.size() < 2 || shape[class_axis(shape)] < 2)
    return fmt::format("its output, {}, has no axis of two or more classes", format_shape(shape));
  const Node* last = last_arithmetic(network, output);
  if (last == nullptr) return {};
  if (!gives_floats(*last) || is_among(*last, {"HardSigmoid", "Sigmoid", "Softsign", "Tanh"}))
    return fmt::format("its output comes from {}, which gives no logits", network.describe(*last));
  const bool is_off_classes =
      last->op == "Softmax" || (last->op == "LogSoftmax" &&
                                !runs_over_classes(*last, network.opset, shapes[last->outputs[0]],
                                                   shape[class_axis(shape)]));
  return is_off_classes ? fmt::format("{} does not end it as a softmax over the {} classes",
                                      network.describe(*last), shape[class_axis(shape)])
                        : "";
}

}  // namespace tandem::imported
