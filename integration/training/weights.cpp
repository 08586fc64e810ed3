#include "integration/training/weights.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <ranges>

#include "integration/importers/array.h"
#include "integration/nn/models/models.h"
#include "runtime/elements.h"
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
      if (name.ends_with(kCounter) || name.starts_with(kOptimizerPrefix) || name == kDropoutDraws)
        continue;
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

// `fresh_rows` is for a head that is not loaded: the rows that the file's has.
void load_built_in(const SafetensorsReader& file, const ModelState& state,
                   std::optional<int64_t> fresh_rows) {
  NamedTensors tensors;
  std::vector<WantedTensor> wanted;
  for (const NamedTensors* group : {&state.learned, &state.fixed, &state.statistics}) {
    for (const NamedTensor& entry : *group) {
      tensors.push_back(entry);
      wanted.push_back({entry.name, entry.tensor.shape()});
      if (fresh_rows && is_in_head(entry.name)) wanted.back().shape[0] = *fresh_rows;
    }
  }
  const std::vector<std::string> names = match_tensors(file, wanted);
  for (size_t i = 0; i < names.size(); ++i) {
    if (!fresh_rows || !is_in_head(wanted[i].name)) load_tensor(file, names[i], tensors[i].tensor);
  }
}

bool are_finite(const imported::Array& array) {
  return with_element_type(array.type, [&]<class T>(T element) {
    for (size_t at = 0; at < array.bytes.size(); at += sizeof element) {
      std::memcpy(static_cast<void*>(&element), &array.bytes[at], sizeof element);
      if (!std::isfinite(converted<double>(element))) return false;
    }
    return true;
  });
}

}  // namespace

std::vector<std::string> match_tensors(const SafetensorsReader& file,
                                       std::span<const WantedTensor> wanted) {
  StoredNames names(file);
  std::vector<std::string> found;
  for (const auto& [name, shape, is_optional] : wanted) {
    std::string stored = names.claim(name);
    const bool is_left_out = is_optional && !file.contains(stored);
    if (!is_left_out) require_tensor(file, stored, shape);
    found.push_back(is_left_out ? "" : std::move(stored));
  }
  names.refuse_unclaimed();
  return found;
}

std::optional<int64_t> stored_classes(const SafetensorsReader& file) {
  const std::string name = StoredNames(file).claim(fmt::format("{}.weight", kHeadName));
  if (!file.contains(name)) return std::nullopt;
  const Shape& shape = file.at(name).shape;
  return shape.size() == 2 && shape[0] > 0 ? std::optional(shape[0]) : std::nullopt;
}

void load_state(const SafetensorsReader& file, const ModelState& state) {
  load_built_in(file, state, std::nullopt);
}

void load_all_but_head(const SafetensorsReader& file, const ModelState& state) {
  load_built_in(file, state, stored_classes(file).value_or(1));
}

void load_tensor(const SafetensorsReader& file, const std::string& name, Tensor& tensor) {
  require_tensor(file, name, tensor.shape());
  const StoredTensor& stored = file.at(name);
  if (!stored.is_float() && (is_float(tensor.dtype()) || stored.element_type() != tensor.dtype()))
    fail("{}: tensor {:?} is {}, but must be {}", file.path().string(), name, stored,
         stored_name(tensor.dtype()));
  require_finite(file, name);
  const imported::Array array{*stored.element_type(), stored.shape, stored.bytes};
  const NoGrad no_grad;
  tensor.assign(array.to(tensor.dtype()).tensor(tensor.device()));
}

void require_finite(const SafetensorsReader& file, const std::string& name) {
  const StoredTensor& stored = file.at(name);
  if (are_finite({*stored.element_type(), stored.shape, stored.bytes})) return;
  fail("{}: tensor {:?} holds a NaN or an infinity: the run that wrote it had diverged",
       file.path().string(), name);
}

bool is_finite(const Tensor& tensor) {
  // The order of the elements does not matter.
  std::string bytes(tensor.type().bytes(), '\0');
  tensor.to_memory(bytes.data());
  return are_finite({tensor.dtype(), tensor.shape(), bytes});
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

void write_weights(const std::filesystem::path& path, const ModelState& state,
                   int64_t batches_tracked, const ClassNames& class_names) {
  SafetensorsWriter file;
  add_weights(file, state, batches_tracked);
  Metadata metadata = metadata_of(class_names);
  metadata["format"] = "pt";
  file.write(path, metadata);
}

void add_weights(SafetensorsWriter& file, const ModelState& state, int64_t batches_tracked) {
  for (const NamedTensors* group : {&state.learned, &state.fixed, &state.statistics, &state.tied}) {
    for (const auto& [name, tensor] : *group) add_tensor(file, name, tensor);
  }
  for (const auto& [name, tensor] : state.statistics) {
    if (!name.ends_with(kVariance)) continue;
    const std::string counter = name.substr(0, name.size() - kVariance.size()).append(kCounter);
    if (std::ranges::count(state.fixed, counter, &NamedTensor::name) == 0)
      file.add_integers(counter, {}, {state.idle_statistics.contains(name) ? 0 : batches_tracked});
  }
}

void add_tensor(SafetensorsWriter& file, std::string name, const Tensor& tensor) {
  if (is_single_or_half(tensor.dtype()))
    return file.add_floats(std::move(name), tensor.shape(), [tensor] { return tensor.values(); });
  file.add_bytes(std::move(name), tensor.type(),
                 [tensor] { return std::string(imported::Array::of(tensor).bytes); });
}

}  // namespace tandem
