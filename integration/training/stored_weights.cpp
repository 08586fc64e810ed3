#include "integration/training/stored_weights.h"

#include <algorithm>
#include <set>

#include "integration/training/checkpoint.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

// The names of copies, and those that the newer exporter makes up, were version 1's alone.
bool has_names_of_first_version(const SafetensorsReader& weights, const Network& network) {
  std::set<std::string_view> own;
  for (const Weight& weight : network.weights) own.insert(network.names[weight.value]);
  return std::ranges::any_of(weights.tensors(), [&](const auto& entry) {
    const std::string& name = entry.first;
    return !own.contains(name) && !name.starts_with(kOptimizerPrefix) &&
           (name.find('#') != std::string::npos || name.starts_with("val_"));
  });
}

Array array_of(const SafetensorsReader& file, const std::string& name, const Weight& weight) {
  const StoredTensor& stored = file.at(name);
  const std::optional<DType> type = stored.element_type();
  if (!type || is_float(*type) != is_float(weight.array.type)) {
    fail("{}: tensor {:?} is {}, but the model has {}", file.path().string(), name, stored,
         stored_name(weight.array.type));
  }
  Array array{*type, stored.shape, stored.bytes};
  if (weight.decides_shape && array.to(weight.array.type).bytes != weight.array.bytes)
    fail("{}: tensor {:?} decides a shape, so it cannot differ from the model's",
         file.path().string(), name);
  if (weight.role == TensorRole::kLearned || weight.role == TensorRole::kStatistic)
    require_finite(file, name);
  return array;
}

}  // namespace

ModelFile open_model_for(const std::filesystem::path& path, const SafetensorsReader* weights) {
  if (weights == nullptr) return open_model(path);
  const IsStored is_stored = [&](const std::string& name) { return weights->contains(name); };
  if (first_version_of(*weights) == 1) return open_model(path, is_stored);
  ModelFile file = open_model(path);
  return has_names_of_first_version(*weights, *file.network) ? open_model(path, is_stored) : file;
}

Model::StoredValues read_stored_values(const Network& network, const SafetensorsReader& file) {
  std::vector<WantedTensor> wanted;
  std::vector<const Weight*> weights;
  for (const Weight& weight : network.weights) {
    // A file may hold a tied tensor under any of its names.
    const auto is_held = [&](const std::string& name) { return file.contains(name); };
    const bool is_optional =
        !weight.must_be_stored || std::ranges::any_of(weight.other_names, is_held);
    for (const std::string& other : weight.other_names)
      wanted.push_back({other, weight.array.shape, true});
    wanted.push_back({network.names[weight.value], weight.array.shape, is_optional});
    weights.resize(wanted.size(), &weight);
  }
  const std::vector<std::string> names = match_tensors(file, wanted);
  Model::StoredValues values;
  for (size_t i = 0; i < names.size(); ++i) {
    if (names[i].empty()) continue;
    const Array array = array_of(file, names[i], *weights[i]);
    if (values.try_emplace(weights[i]->value, array).first->second.bytes == array.bytes) continue;
    fail("{}: tensor {:?} differs from another that the model ties it to", file.path().string(),
         names[i]);
  }
  return values;
}

}  // namespace tandem::imported
