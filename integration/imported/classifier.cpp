#include "integration/imported/classifier.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/imported/input_shapes.h"
#include "integration/imported/operators/table.h"
#include "integration/training/notice.h"
#include "ops/defs/rearrange.h"
#include "runtime/random.h"

namespace tandem::imported {
namespace {

// As in [N, classes], [N, tokens, classes] and [N, classes, H, W].
int class_axis(const Shape& shape) { return shape.size() == 3 ? 2 : 1; }

// The loss takes the softmax itself. Nodes that only reshape may follow it.
void drop_final_softmax(Network& network, ValueNumber output, const std::vector<Shape>& shapes) {
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    if (node->outputs[0] != output) {
      if (std::ranges::count(node->inputs, output) > 0 && node->op != "Shape") return;
    } else if (find_operator(node->op)->keeps_values) {
      output = node->inputs[0];
    } else {
      const Shape& shape = shapes[output];
      const Surroundings none;
      const Call call(*node, network.opset, {}, /*is_folded=*/false, none);
      if (node->op == "Softmax" && axis_of(call.integer("axis", network.opset < 13 ? 1 : -1),
                                           static_cast<int>(shape.size())) == class_axis(shape)) {
        node->op = "Identity";
      }
      return;
    }
  }
}

bool has_op(const Network& network, std::string_view op) {
  return std::ranges::count(network.nodes, op, &Node::op) > 0;
}

// Folding gives every convolution a bias.
bool may_have_folded_batch_norm(const Network& network) {
  const auto has_bias = [](const Node& node) {
    return node.op != "Conv" || node.input(2) != kAbsent;
  };
  return has_op(network, "Conv") && !has_op(network, "BatchNormalization") &&
         std::ranges::all_of(network.nodes, has_bias);
}

}  // namespace

ClassifierLayout::ClassifierLayout(const std::shared_ptr<Network>& network,
                                   const std::vector<Shape>& shapes)
    : network_(network) {
  if (shapes.empty()) fail("the model has no input");
  for (size_t i = 0; i < shapes.size(); ++i) {
    if (shapes[i].empty() || shapes[i][0] != shapes[0][0]) {
      fail(
          "the input {} does not have the batch as its first axis, so only `tandem run` and "
          "`tandem compile` can take this model",
          network->describe(network->inputs[i]));
    }
    shapes_.emplace_back(shapes[i].begin() + 1, shapes[i].end());
  }
  const std::vector<Shape> all = Model::value_shapes(network, shapes);
  for (const ValueNumber output : network->outputs) {
    output_shapes_.push_back(all[output]);
    drop_final_softmax(*network, output, all);
  }
  for (size_t i = 0; i < output_shapes_.size(); ++i) {
    const Shape& shape = output_shapes_[i];
    if (shape.size() < 2 || shape[0] != shapes[0][0] || count_elements(shape) == 0) continue;
    if (scored_.empty()) classes_ = shape[class_axis(shape)];
    if (shape[class_axis(shape)] == classes_) scored_.push_back(i);
  }
  if (scored_.empty())
    fail("no output of the model has the shape [batch, classes, ...]: the first is {}",
         format_shape(output_shapes_[0]));
}

void ClassifierLayout::give_notices(bool trains) const {
  const Network& network = *network_;
  if (output_shapes_.size() > 1 || output_shapes_[0].size() > 2) {
    std::vector<std::string_view> names;
    names.reserve(scored_.size());
    for (const size_t output : scored_) names.push_back(network.names[network.outputs[output]]);
    notice(
        "the logits of the {} classes are the mean of {} over all other axes{}", classes_, names,
        scored_.size() < output_shapes_.size() ? ", and a graph leaves out the other outputs" : "");
  }
  if (trains && may_have_folded_batch_norm(network)) {
    notice(
        "the model has no BatchNormalization. If its exporter folded that into the convolutions, "
        "this trains "
        "another network than the original: export it in training mode, with no constant folding");
  }
}

bool ClassifierLayout::takes_images(const Network& network) {
  if (network.inputs.size() != 1) return false;
  const Input& input = network.inputs[0];
  return is_float(input.type) && input.shape && input.shape->size() == 4;
}

Shape ClassifierLayout::sample_shape() const {
  const Shape& first = shapes_[0];
  if (takes_images(*network_))
    return has_channels_last(network_->inputs[0]) ? Shape{first[2], first[0], first[1]} : first;
  int64_t values = 0;
  for (const Shape& shape : shapes_) values += count_elements(shape);
  return {1, 1, values};
}

Tensor ClassifierLayout::random_batch(const TensorType& type, uint64_t seed, Device device) const {
  if (takes_images(*network_)) return random_normal(type, seed, /*deviation=*/1, device);
  Random random{seed};
  std::vector<float> values;
  for (int64_t row = 0; row < type.dim(0); ++row) {
    for (size_t i = 0; i < shapes_.size(); ++i) {
      const Input& input = network_->inputs[i];
      std::generate_n(std::back_inserter(values), count_elements(shapes_[i]), [&] {
        if (is_float(input.type)) return random.normal();
        return input.index_limit > 0 ? static_cast<float>(random.below(input.index_limit)) : 1;
      });
    }
  }
  return Tensor::from_values(type, values, device);
}

Values ClassifierLayout::unpack(const Tensor& batch) const {
  const std::vector<Input>& inputs = network_->inputs;
  if (takes_images(*network_)) {
    const Value images(batch, inputs[0].type);
    return {has_channels_last(inputs[0]) ? images.transposed({0, 2, 3, 1}) : images};
  }
  Values values;
  AxisRun run{0, 0};
  for (size_t i = 0; i < inputs.size(); ++i) {
    run = {run.start + run.size, count_elements(shapes_[i])};
    Shape shape = shapes_[i];
    shape.insert(shape.begin(), batch.dim(0));
    values.emplace_back(reshape(slice(batch, 3, run), shape), inputs[i].type);
  }
  return values;
}

Tensor ClassifierLayout::logits(const Values& outputs, Device device) const {
  Tensor total;
  for (const size_t output : scored_) {
    Tensor scores = outputs[output].on(device);
    std::vector<int> others = axes_of(all_axes(scores.type().rank()), scores.type().rank());
    std::erase_if(others,
                  [&](int axis) { return axis == 0 || axis == class_axis(scores.shape()); });
    if (!others.empty()) scores = mean(scores, others);
    total = total.defined() ? total + scores : scores;
  }
  return scored_.size() > 1 ? total / static_cast<float>(scored_.size()) : total;
}

Classifier::Classifier(ClassifierLayout layout, const Model::Options& options)
    : layout_(std::move(layout)), model_(layout_.network(), options) {
  parameters_ = model_.parameters();
  buffers_ = model_.buffers();
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): that is the signature of `forward`.
Tensor Classifier::forward(Tensor x) {
  return layout_.logits(
      model_(layout_.unpack(x), training() ? Purpose::kTraining : Purpose::kEvaluation),
      x.device());
}

}  // namespace tandem::imported
