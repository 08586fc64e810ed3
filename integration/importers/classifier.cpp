#include "integration/importers/classifier.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <limits>

#include "integration/importers/input_shapes.h"
#include "integration/importers/input_values.h"
#include "integration/importers/operators/table.h"
#include "runtime/elements.h"
#include "runtime/random.h"
#include "runtime/session.h"

namespace tandem::imported {
namespace {

// The older exporter names a convolution's weights so once it has folded a batch norm into them.
bool has_folded_batch_norm(const Network& network) {
  return std::ranges::any_of(network.weights, [&](const Weight& weight) {
    return network.names[weight.value].starts_with("onnx::Conv_");
  });
}

Fields fields_of(const Network& network, std::vector<Shape> shapes) {
  const DataRequest request = data_request_of(network);
  if (request.takes_images) {
    Shape& shape = shapes[0];
    if (request.has_channels_last) shape = {shape[0], shape[3], shape[1], shape[2]};
    const WantedInput& input = request.inputs[0];
    return {image_field({shape[2], shape[3]}, shape[1], input.dtype, input.name)};
  }
  Fields fields;
  for (size_t i = 0; i < shapes.size(); ++i) {
    shapes[i][0] = 1;
    fields.push_back({request.inputs[i].name, {request.inputs[i].dtype, shapes[i]}});
  }
  return fields;
}

void append_random_row(const TensorType& row, int64_t index_limit, Random& random,
                       std::vector<std::byte>& bytes) {
  bytes.resize(bytes.size() + row.bytes());
  std::byte* out = &bytes[bytes.size() - row.bytes()];
  if (is_float(row.dtype())) {
    std::vector<float> values(row.elements());
    std::ranges::generate(values, [&] { return random.normal(); });
    return convert_elements(values.data(), DType::kF32, out, row.dtype(), row.elements());
  }
  std::vector<int64_t> values(row.elements(), 1);
  if (index_limit > 0) std::ranges::generate(values, [&] { return random.below(index_limit); });
  convert_elements(values.data(), DType::kI64, out, row.dtype(), row.elements());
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
  inputs_ = fields_of(*network, shapes);
  const std::vector<Shape> all = Model::value_shapes(network, shapes);
  for (const ValueNumber output : network->outputs) {
    output_shapes_.push_back(all[output]);
    drop_final_softmax(*network, output, all);
  }
  head_ = head_of(*network, all);
  for (size_t i = 0; i < output_shapes_.size(); ++i) {
    const Shape& shape = output_shapes_[i];
    if (shape.size() < 2 || shape[0] != shapes[0][0] || count_elements(shape) == 0) continue;
    if (scored_.empty()) classes_ = shape[class_axis(shape)];
    if (shape[class_axis(shape)] == classes_) scored_.push_back(i);
  }
  if (scored_.empty())
    fail(
        "the loss, cross-entropy, does not suit the model: no output has the shape [batch, "
        "classes, ...], and the first is {}",
        format_shape(output_shapes_[0]));
}

void ClassifierLayout::require_suitable_head(std::string_view model) const {
  if (head_.objection.empty()) return;
  fail(
      "the loss, cross-entropy, does not suit {}: {}. It needs one output of logits or class "
      "probabilities. Without --data, the model can still be timed",
      model, head_.objection);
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
  if (trains && has_folded_batch_norm(network)) {
    notice(
        "the exporter has folded batch norm into the convolutions, so this trains another network "
        "than the original: export it in training mode, with no constant folding");
  }
}

Tensors ClassifierLayout::random_batch(int64_t rows, uint64_t seed, Device device) const {
  if (data_request_of(*network_).takes_images)
    return {random_normal(inputs_[0].for_rows(rows), seed, /*deviation=*/1, device)};
  Random random{seed};
  std::vector<std::vector<std::byte>> bytes(inputs_.size());
  for (int64_t row = 0; row < rows; ++row) {
    for (size_t i = 0; i < inputs_.size(); ++i)
      append_random_row(inputs_[i].type, network_->inputs[i].index_limit, random, bytes[i]);
  }
  Tensors batch;
  for (size_t i = 0; i < inputs_.size(); ++i)
    batch.push_back(Tensor::from_memory(inputs_[i].for_rows(rows), bytes[i].data(), device));
  return batch;
}

Tensor ClassifierLayout::logits(const Values& outputs, Device device) const {
  Tensor total;
  for (const size_t output : scored_) {
    Tensor scores = outputs[output].on(device);
    if (!is_float(scores.dtype())) scores = cast(scores, DType::kF32);
    if (head_.gives_probabilities) {
      const Tensor least = full({}, std::numeric_limits<float>::min(), device);
      scores = log(maximum(cast(scores, scalar_type(scores.dtype())), least));
    }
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
  parameters_ = model_.state().learned;
  buffers_ = model_.state().statistics;
}

Tensor Classifier::classify(TensorSpan batch) {
  const Network& network = *layout_.network();
  Values inputs;
  for (size_t i = 0; i < batch.size(); ++i)
    inputs.emplace_back(cast(batch[i], scalar_type(batch[i].dtype())), network.inputs[i].type);
  if (data_request_of(network).has_channels_last) inputs[0] = inputs[0].transposed({0, 2, 3, 1});
  return layout_.logits(model_(inputs, training() ? Purpose::kTraining : Purpose::kEvaluation),
                        batch[0].device());
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): that is the signature of `forward`.
Tensor Classifier::forward(Tensor x) { return classify({&x, 1}); }

}  // namespace tandem::imported
