// A model's state in safetensors files, with PyTorch's names and shapes.
#pragma once

#include <optional>
#include <string_view>

#include "integration/formats/safetensors.h"
#include "tandem/layers.h"

namespace tandem {

// A checkpoint keeps the optimiser's tensors under this prefix. Loading weights ignores them.
inline constexpr std::string_view kOptimizerPrefix = "optimizer.";

// How often an imported model's dropout has drawn. A file need not have it.
inline constexpr std::string_view kDropoutDraws = "dropout.draws";

NamedTensors state_of(const Module& model);

// The rows of the head in the file, if it has a head.
std::optional<int64_t> stored_classes(const SafetensorsReader& file);

// Throws InputError, naming the file and the tensor, unless the file holds just the model's tensors
// in their shapes. Its names may have the parts that DataParallel and torch.compile add.
void load_state(const SafetensorsReader& file, NamedTensors state);
// The same, except that a built-in model's head stays as it is. The file's may be for any classes.
void load_all_but_head(const SafetensorsReader& file, NamedTensors state);
void load_tensor(const SafetensorsReader& file, const std::string& name, Tensor& tensor);

bool are_finite(std::span<const float> values);

// PyTorch's batch norms count the batches that they have seen. Nothing here depends on the count,
// so it is kept outside the model, once for all of them.
int64_t stored_batches_tracked(const SafetensorsReader& file);

void add_weights(SafetensorsWriter& file, const Module& model, int64_t batches_tracked);
void add_tensor(SafetensorsWriter& file, std::string name, const Tensor& tensor);

}  // namespace tandem
