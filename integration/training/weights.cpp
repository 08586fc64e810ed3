#include "integration/training/weights.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <ranges>

#include "integration/models/models.h"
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

// DataParallel and torch.compile each add a part to the names, wherever they wrap a module.
std::string unwrapped(std::string name) {
  for (size_t at = 0, dot = 0; (dot = name.find('.', at)) != std::string::npos;) {
    const std::string_view part(&name[at], dot - at);
    if (part == "module" || part == "_orig_mod") {
      name.erase(at, dot + 1 - at);
    } else {
      at = dot + 1;
    }
  }
  return name;
}

// Finds the names under which a file holds a model's tensors.
class StoredNames {
 public:
  explicit StoredNames(const SafetensorsReader& file) : file_(file) {
    for (const std::string& name : std::views::keys(file.tensors()))
      unclaimed_.emplace(unwrapped(name), name);
  }

  // Gives `name` itself if the file has no such tensor.
  std::string claim(const std::string& name) {
    const auto [first, end] = unclaimed_.equal_range(unwrapped(name));
    // A model may have a part of its own that is called "module".
    const auto match = std::min_element(first, end, [&](const auto& a, const auto& b) {
      return distance(a.second, name) < distance(b.second, name);
    });
    return match == end ? name : unclaimed_.extract(match).mapped();
  }

  // The weights of a deeper model hold every tensor of a shallower one, and would load in silence.
  void refuse_unclaimed() const {
    for (const std::string& name : std::views::values(unclaimed_)) {
      if (name.ends_with(kCounter) || name.starts_with(kOptimizerPrefix)) continue;
      fail(
          "{}: the model has no place for tensor {:?}: check that these are the weights of this "
          "--model",
          file_.path().string(), name);
    }
  }

 private:
  static std::pair<bool, size_t> distance(const std::string& stored, const std::string& name) {
    return {stored != name && !stored.ends_with("." + name), stored.size()};
  }

  const SafetensorsReader& file_;
  std::multimap<std::string, std::string> unclaimed_;
};

void load_claimed(const SafetensorsReader& file, StoredNames& names, NamedTensors state) {
  for (auto& [name, tensor] : state) {
    const std::string stored = names.claim(name);
    if (name != kDropoutDraws || file.contains(stored)) load_tensor(file, stored, tensor);
  }
  names.refuse_unclaimed();
}

}  // namespace

NamedTensors state_of(const Module& model) {
  NamedTensors state = model.parameters();
  for (NamedTensor& buffer : model.buffers()) state.push_back(std::move(buffer));
  return state;
}

std::optional<int64_t> stored_classes(const SafetensorsReader& file) {
  const std::string name = StoredNames(file).claim(fmt::format("{}.weight", kHeadName));
  if (!file.contains(name)) return std::nullopt;
  const Shape& shape = file.at(name).shape;
  return shape.size() == 2 && shape[0] > 0 ? std::optional(shape[0]) : std::nullopt;
}

void load_state(const SafetensorsReader& file, NamedTensors state) {
  StoredNames names(file);
  load_claimed(file, names, std::move(state));
}

void load_all_but_head(const SafetensorsReader& file, NamedTensors state) {
  StoredNames names(file);
  for (const auto& [name, tensor] : state) {
    if (!is_in_head(name)) continue;
    Shape shape = tensor.shape();
    shape[0] = stored_classes(file).value_or(shape[0]);
    require_tensor(file, names.claim(name), shape);
  }
  std::erase_if(state, [](const NamedTensor& entry) { return is_in_head(entry.name); });
  load_claimed(file, names, std::move(state));
}

void load_tensor(const SafetensorsReader& file, const std::string& name, Tensor& tensor) {
  require_tensor(file, name, tensor.shape());
  const std::vector<float> values = file.read_floats(name);
  if (!are_finite(values)) {
    fail("{}: tensor {:?} holds a NaN or an infinity: the run that wrote it had diverged",
         file.path().string(), name);
  }
  tensor.assign(Tensor::from_values(tensor.type(), values, tensor.device()));
}

bool are_finite(std::span<const float> values) {
  return std::ranges::all_of(values, [](float value) { return std::isfinite(value); });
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
