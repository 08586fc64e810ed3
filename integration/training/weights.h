// A model's state in safetensors files, with PyTorch's names and shapes.
#pragma once

#include <optional>
#include <string_view>

#include "integration/io/safetensors.h"
#include "integration/nn/model_state.h"
#include "integration/training/class_names.h"

namespace tandem {

// A checkpoint keeps the optimiser's tensors under this prefix. Loading weights ignores them.
inline constexpr std::string_view kOptimizerPrefix = "optimizer.";

// And how often dropout has drawn under this name.
inline constexpr std::string_view kDropoutDraws = "dropout.draws";

struct WantedTensor {
  std::string name;
  Shape shape;
  bool is_optional = false;
};

// The file's name for each tensor, or an empty one. Throws InputError, naming the file and the
// tensor, unless the file holds just these in their shapes. Its names may have the parts that
// DataParallel and torch.compile add.
std::vector<std::string> match_tensors(const SafetensorsReader& file,
                                       std::span<const WantedTensor> wanted);

// The rows of the head in the file, if it has a head.
std::optional<int64_t> stored_classes(const SafetensorsReader& file);

// For a model that is built in. They throw as `match_tensors` does.
void load_state(const SafetensorsReader& file, const ModelState& state);
// The same, except that a built-in model's head stays as it is. The file's may be for any classes.
void load_all_but_head(const SafetensorsReader& file, const ModelState& state);
void load_tensor(const SafetensorsReader& file, const std::string& name, Tensor& tensor);

void require_finite(const SafetensorsReader& file, const std::string& name);
bool is_finite(const Tensor& tensor);

// PyTorch's batch norms count the batches that they have seen. Nothing here depends on the count,
// so it is kept outside the model, once for all of them.
int64_t stored_batches_tracked(const SafetensorsReader& file);

void write_weights(const std::filesystem::path& path, const ModelState& state,
                   int64_t batches_tracked, const ClassNames& class_names);
void add_weights(SafetensorsWriter& file, const ModelState& state, int64_t batches_tracked);
void add_tensor(SafetensorsWriter& file, std::string name, const Tensor& tensor);

}  // namespace tandem
