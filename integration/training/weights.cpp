#include "integration/training/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "integration/models/models.h"
#include "integration/training/notice.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

constexpr std::string_view kCounter = "num_batches_tracked";
constexpr std::string_view kVariance = "running_var";

bool is_in_head(const std::string& name) { return name.starts_with(std::string(kHeadName) + "."); }

void require_tensor(const SafetensorsReader& file, const std::string& name, const Shape& shape) {
  if (!file.contains(name)) {
    fail("{} has no tensor {:?}: check that these are the weights of this --model",
         file.path().string(), name);
  }
  if (const Shape& stored = file.at(name).shape; stored != shape) {
    fail(
        "{}: tensor {:?} has the shape {}, but the model needs {}: check that these are the "
        "weights of this --model",
        file.path().string(), name, format_shape(stored), format_shape(shape));
  }
}

// The weights of a deeper model hold every tensor of a shallower one, and would load in silence.
void refuse_extra_tensors(const SafetensorsReader& file, const NamedTensors& state) {
  std::set<std::string_view> known;
  for (const NamedTensor& entry : state) known.insert(entry.name);
  for (const auto& [name, stored] : file.tensors()) {
    if (known.contains(name) || name.ends_with(kCounter) || name.starts_with(kOptimizerPrefix)) {
      continue;
    }
    fail(
        "{}: the model has no place for tensor {:?}: check that these are the weights of this "
        "--model",
        file.path().string(), name);
  }
}

}  // namespace

NamedTensors state_of(const Module& model) {
  NamedTensors state = model.parameters();
  for (NamedTensor& buffer : model.buffers()) state.push_back(std::move(buffer));
  return state;
}

std::optional<int64_t> stored_classes(const SafetensorsReader& file) {
  const std::string name = fmt::format("{}.weight", kHeadName);
  if (!file.contains(name)) return std::nullopt;
  const Shape& shape = file.at(name).shape;
  return shape.size() == 2 && shape[0] > 0 ? std::optional(shape[0]) : std::nullopt;
}

void load_weights(const SafetensorsReader& file, Module& model) {
  NamedTensors state = state_of(model);
  const std::optional<int64_t> classes = stored_classes(file);
  std::optional<int64_t> fresh_classes;
  for (const auto& [name, tensor] : state) {
    Shape shape = tensor.shape();
    if (classes && is_in_head(name) && shape[0] != *classes) {
      fresh_classes = std::exchange(shape[0], *classes);
    }
    require_tensor(file, name, shape);
  }
  refuse_extra_tensors(file, state);

  for (auto& [name, tensor] : state) {
    if (!fresh_classes || !is_in_head(name)) load_tensor(file, name, tensor);
  }
  if (fresh_classes) {
    notice("{} is for {} classes and this run has {}, so the head ({}) starts fresh",
           file.path().string(), *classes, *fresh_classes, kHeadName);
  }
}

void load_state(const SafetensorsReader& file, NamedTensors state) {
  for (auto& [name, tensor] : state) {
    if (name != kDropoutDraws || file.contains(name)) load_tensor(file, name, tensor);
  }
  refuse_extra_tensors(file, state);
}

void load_tensor(const SafetensorsReader& file, const std::string& name, Tensor& tensor) {
  require_tensor(file, name, tensor.shape());
  const std::vector<float> values = file.read_floats(name);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("{}: tensor {:?} holds a NaN or an infinity: the run that wrote it had diverged",
         file.path().string(), name);
  }
  tensor.assign(Tensor::from_values(tensor.type(), values, tensor.device()));
}

int64_t stored_batches_tracked(const SafetensorsReader& file) {
  int64_t count = 0;
  for (const auto& [name, stored] : file.tensors()) {
    if (name.ends_with(kCounter) && stored.dtype == "I64" && stored.elements == 1) {
      count = std::max(count, file.read_integers(name).front());
    }
  }
  // Leaves room to go on counting.
  return std::min(count, std::numeric_limits<int64_t>::max() / 2);
}

void add_weights(SafetensorsWriter& file, const Module& model, int64_t batches_tracked) {
  for (const auto& [name, tensor] : state_of(model)) {
    add_tensor(file, name, tensor);
    if (name.ends_with(kVariance)) {
      file.add_integers(name.substr(0, name.size() - kVariance.size()).append(kCounter), {},
                        {batches_tracked});
    }
  }
}

void add_tensor(SafetensorsWriter& file, std::string name, const Tensor& tensor) {
  file.add_floats(std::move(name), tensor.shape(), [tensor] { return tensor.values(); });
}

}  // namespace tandem
