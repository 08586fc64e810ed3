#include "integration/importers/head.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

bool is_one_of_ops(const Node& node, std::initializer_list<std::string_view> ops) {
  return std::ranges::count(ops, node.op) > 0;
}

// Its results stay within the range of its first input.
bool keeps_range(const Node& node) {
  return find_operator(node.op)->keeps_values ||
         is_one_of_ops(node, {"AveragePool", "Concat", "Gather", "GlobalAveragePool",
                              "GlobalMaxPool", "MaxPool", "ReduceMax", "ReduceMean", "ReduceMin",
                              "Resize", "Split", "Upsample"});
}

bool gives_no_floats(const Node& node) {
  if (node.op == "Cast") {
    const auto to = node.attributes.find("to");
    return to != node.attributes.end() && !to->second.integers.empty() &&
           !is_float(type_of_onnx(to->second.integers[0]));
  }
  return is_one_of_ops(node, {"And", "ArgMax", "ArgMin", "Equal", "Greater", "GreaterOrEqual",
                              "IsInf", "IsNaN", "Less", "LessOrEqual", "Not", "Or", "Xor"});
}

// `class_axis` is empty where a change of shape hides it.
bool runs_over_classes(const Node& softmax, int opset, const Shape& shape, int64_t classes,
                       std::optional<int> class_axis) {
  const Surroundings none;
  const Call call(softmax, opset, {}, /*is_folded=*/false, none);
  const int rank = static_cast<int>(shape.size());
  const int axis = axis_of(call.integer("axis", opset < 13 ? 1 : -1), rank);
  return axis > 0 && axis == class_axis.value_or(axis) && shape[axis] == classes &&
         (opset >= 13 || elements_of(shape, axis, rank) == classes);
}

// Follows what limits the range of each value, from the nodes that first do.
class RangeFinder {
 public:
  RangeFinder(const Network& network, const std::vector<Shape>& shapes)
      : shapes_(shapes), makers_(shapes.size()), sources_(shapes.size()) {
    for (const Node& node : network.nodes) {
      const Node* source = source_of(node);
      for (const ValueNumber output : node.outputs) {
        if (output == kAbsent) continue;
        makers_[output] = &node;
        sources_[output] = source;
      }
    }
  }

  // Null if nothing limits it.
  const Node* source(ValueNumber value) const {
    return value != kAbsent ? sources_[value] : nullptr;
  }

 private:
  bool is_made_by(ValueNumber value, std::string_view op) const {
    return value != kAbsent && makers_[value] != nullptr && makers_[value]->op == op;
  }

  const Node* source_of(const Node& node) const {
    if (gives_no_floats(node) || is_one_of_ops(node, {"Hardmax", "HardSigmoid", "LogSoftmax",
                                                      "Sigmoid", "Softmax", "Softsign", "Tanh"})) {
      return &node;
    }
    const Node* first = source(node.input(0));
    if (node.op == "Cast" && first != nullptr && gives_no_floats(*first)) return nullptr;
    if (keeps_range(node) || node.op == "Clip") return first;
    if (node.op == "Exp" && first != nullptr && first->op == "LogSoftmax") return &node;
    if (node.op == "Div" && is_made_by(node.input(0), "Exp") &&
        is_made_by(node.input(1), "ReduceSum"))
      return &node;
    return is_one_of_ops(node, {"Add", "Div", "Mean", "Mul", "Sum"}) ? source_of_blend(node)
                                                                     : nullptr;
  }

  // Such as the mean of two softmaxes. A tanh that is scaled only caps logits.
  const Node* source_of_blend(const Node& node) const {
    const Node* found = nullptr;
    for (const ValueNumber input : node.inputs) {
      if (input == kAbsent || count_elements(shapes_[input]) == 1) continue;
      found = source(input);
      if (found == nullptr ||
          !is_one_of_ops(*found, {"Div", "Exp", "HardSigmoid", "Sigmoid", "Softmax"}))
        return nullptr;
    }
    return found;
  }

  const std::vector<Shape>& shapes_;
  std::vector<const Node*> makers_;
  std::vector<const Node*> sources_;
};

Head objection(std::string text) { return {.objection = std::move(text)}; }

// The node that computes an output's values. Nodes that only move elements may follow it.
struct Ending {
  // Null if there is none, or if other nodes read its result too.
  Node* node = nullptr;
  // Where an axis of the output lies in that result, if that is known.
  std::optional<int> axis;
};

Ending ending_of(Network& network, ValueNumber output, std::optional<int> axis,
                 const std::vector<Shape>& shapes) {
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    if (node->outputs[0] != output) {
      if (std::ranges::count(node->inputs, output) > 0 && node->op != "Shape") break;
      continue;
    }
    if (!find_operator(node->op)->keeps_values) return {&*node, axis};
    if (axis && node->op == "Transpose" && node->attributes.contains("perm")) {
      axis = axis_of(node->attributes.at("perm").integers.at(*axis),
                     static_cast<int>(shapes[output].size()));
    } else if (node->op == "Transpose" || shapes[node->inputs[0]] != shapes[output]) {
      axis.reset();
    }
    output = node->inputs[0];
  }
  return {};
}

void leave_out(Node& node) {
  node.attributes[std::string(kLeftOut)].text = std::exchange(node.op, "Identity");
}

Head without_logits(const Network& network, const Node& source) {
  return objection(
      fmt::format("its output comes from {}, which gives no logits", network.describe(source)));
}

}  // namespace

Head adopt_class_head(Network& network, ValueNumber output, int class_axis,
                      const std::vector<Shape>& shapes) {
  const int64_t classes = shapes[output][class_axis];
  const auto [last, axis] = ending_of(network, output, class_axis, shapes);
  const Node* source = RangeFinder(network, shapes).source(output);
  if (source == nullptr) return {};
  if (!is_one_of_ops(*source, {"Div", "Exp", "LogSoftmax", "Softmax"}))
    return without_logits(network, *source);
  if (source->op.ends_with("Softmax") &&
      !runs_over_classes(*source, network.opset, shapes[source->outputs[0]], classes,
                         source == last ? axis : std::nullopt)) {
    return objection(
        fmt::format("{} does not run over the {} classes", network.describe(*source), classes));
  }
  if (source != last || last->op != "Softmax")
    return {.gives_probabilities = source->op != "LogSoftmax"};
  leave_out(*last);
  return {};
}

Head adopt_binary_head(Network& network, ValueNumber output, const std::vector<Shape>& shapes) {
  Node* last = ending_of(network, output, {}, shapes).node;
  if (last != nullptr && last->op == "Sigmoid") {
    leave_out(*last);
    return {};
  }
  const Node* source = RangeFinder(network, shapes).source(output);
  return source != nullptr ? without_logits(network, *source) : Head();
}

}  // namespace tandem::imported
