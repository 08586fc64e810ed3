#include "integration/importers/input_values.h"

#include <fmt/ranges.h>

#include "integration/data/tensor_file.h"
#include "integration/importers/input_shapes.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

WantedInput wanted(const Network& network, const Input& input) {
  return {network.names[input.value], input.type, input.decides_shape ? 0 : input.index_limit};
}

}  // namespace

DataRequest data_request_of(const Network& network) {
  DataRequest request{.inputs = {}, .takes_images = false};
  for (const Input& input : network.inputs) request.inputs.push_back(wanted(network, input));
  if (network.inputs.size() != 1) return request;
  const Input& input = network.inputs[0];
  if (!is_float(input.type) || !input.shape || input.shape->size() != 4) return request;
  request.takes_images = true;
  request.has_channels_last = has_channels_last(input);
  const int64_t channels = (*input.shape)[request.has_channels_last ? 3 : 1].size;
  if (channels > 0) request.channels = channels;
  return request;
}

std::vector<Array> read_inputs(const std::shared_ptr<const SafetensorsReader>& file,
                               const Network& network) {
  std::vector<std::string> missing;
  for (const Input& input : network.inputs) {
    if (!file->contains(network.names[input.value])) missing.push_back(network.describe(input));
  }
  if (!missing.empty())
    fail("{} lacks the model's input {}", file->path().string(),
         fmt::join(missing, ", and its input "));
  std::vector<Array> arrays;
  for (const Input& input : network.inputs) {
    const std::string& name = network.names[input.value];
    require_suitable(*file, name, wanted(network, input));
    const StoredTensor& tensor = file->at(name);
    arrays.push_back({*tensor.element_type(), tensor.shape, tensor.bytes, file});
    try {
      arrays.back().check();
    } catch (const InputError& error) {
      fail("{}: tensor {:?}: {}", file->path().string(), name, error.what());
    }
  }
  return arrays;
}

}  // namespace tandem::imported
