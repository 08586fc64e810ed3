#include "integration/imported/input_values.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/data/fingerprint.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

void require_usable(const Input& input, const Array& array) {
  if (is_float(input.type) || input.decides_shape) return;
  const bool is_index = input.index_limit > 0;
  for (const int64_t value : array.integers()) {
    if (is_index && (value < -input.index_limit || value >= input.index_limit)) {
      fail("holds {}, which is outside the model's table of {} entries", value, input.index_limit);
    }
    if (value < -kLargestInteger || value > kLargestInteger)
      fail("holds {}, and the limit for integers is 2^24", value);
  }
}

class RowSplit final : public Split {
 public:
  RowSplit(const SafetensorsReader& file, std::vector<Array> inputs)
      : path_(file.path().string()),
        inputs_(std::move(inputs)),
        labels_(file.read_integers("labels")) {
    for (const Array& input : inputs_) {
      if (input.shape.empty() || input.bytes.empty() ||
          file.at("labels").shape != Shape{input.shape[0]}) {
        fail("{}: tensor \"labels\" is {}, but must have one label for each row of {}", path_,
             file.at("labels"), format_shape(input.shape));
      }
    }
  }

  int64_t size() const override { return std::ssize(labels_); }
  int64_t label(int64_t index) const override { return labels_[index]; }
  std::string label_source(int64_t index) const override {
    return fmt::format("{}: row {} of tensor \"labels\"", path_, index);
  }
  int64_t channels() const override { return 1; }
  bool may_shuffle() const override { return false; }

  void load(int64_t index, ImageSize /*size*/, Random* /*random*/,
            std::span<float> out) const override {
    auto next = out.begin();
    for (const Array& input : inputs_)
      next = std::ranges::copy(row(input, index).floats(), next).out;
  }

  Fingerprint fingerprint() const {
    Fingerprint fingerprint;
    fingerprint.add(labels_);
    for (int64_t index = 0; index < size(); index += Fingerprint::sampling_step(size())) {
      for (const Array& input : inputs_) fingerprint.add(row(input, index).bytes);
    }
    return fingerprint;
  }

 private:
  Array row(const Array& input, int64_t index) const {
    const size_t bytes = input.bytes.size() / labels_.size();
    return {input.type,
            {input.shape.begin() + 1, input.shape.end()},
            input.bytes.substr(index * bytes, bytes)};
  }

  std::string path_;
  std::vector<Array> inputs_;
  std::vector<int64_t> labels_;
};

}  // namespace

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
    const StoredTensor& tensor = file->at(name);
    try {
      const std::optional<ElementType> type = element_type_named(tensor.dtype);
      if (!type || is_float(*type) != is_float(input.type))
        fail("is {}, but the model takes {}", tensor, input.type);
      arrays.push_back({*type, tensor.shape, tensor.bytes, file});
      arrays.back().check();
      require_usable(input, arrays.back());
    } catch (const InputError& error) {
      fail("{}: tensor {:?} {}", file->path().string(), name, error.what());
    }
  }
  return arrays;
}

Dataset dataset_of(const SafetensorsReader& file, std::vector<Array> inputs) {
  const auto split = std::make_shared<RowSplit>(file, std::move(inputs));
  Dataset data{.format = "safetensors",
               .classes = count_classes(*split),
               .may_have_more_classes = true,
               .train = split};
  data.fingerprint = split->fingerprint().describe(data);
  return data;
}

}  // namespace tandem::imported
