#include "integration/importers/batch_layout.h"

#include <algorithm>

#include "integration/importers/input_shapes.h"
#include "integration/importers/input_values.h"
#include "runtime/elements.h"
#include "runtime/error.h"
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

BatchLayout::BatchLayout(const std::shared_ptr<const Network>& network,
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
  value_shapes_ = Model::value_shapes(network, shapes);
}

void BatchLayout::give_training_notices() const {
  if (has_folded_batch_norm(*network_)) {
    notice(
        "the exporter has folded batch norm into the convolutions, so this trains another network "
        "than the original: export it in training mode, with no constant folding");
  }
}

Tensors BatchLayout::random_batch(int64_t rows, uint64_t seed, Device device) const {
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

NetworkModule::NetworkModule(BatchLayout layout, const Model::Options& options)
    : layout_(std::move(layout)), model_(layout_.network(), options) {
  parameters_ = model_.state().learned;
  buffers_ = model_.state().statistics;
}

Values NetworkModule::outputs(TensorSpan batch) {
  const Network& network = *layout_.network();
  Values inputs;
  for (size_t i = 0; i < batch.size(); ++i)
    inputs.emplace_back(cast(batch[i], scalar_type(batch[i].dtype())), network.inputs[i].type);
  if (data_request_of(network).has_channels_last) inputs[0] = inputs[0].transposed({0, 2, 3, 1});
  return model_(inputs, training() ? Purpose::kTraining : Purpose::kEvaluation);
}

// NOLINTNEXTLINE(performance-unnecessary-value-param): that is the signature of `forward`.
Tensor NetworkModule::forward(Tensor x) { return outputs({&x, 1})[0].on(x.device()); }

}  // namespace tandem::imported
