// A model from a file, as a function of tensors.
#pragma once

#include <filesystem>

#include "tandem/layers.h"

namespace tandem {

struct LoadOptions {
  Device device;
  // A safetensors file or a checkpoint, whose values replace the model's own.
  std::filesystem::path weights;
  // Shell-style patterns over the tensors' names. `learn` wins over `freeze`.
  std::vector<std::string> freeze;
  std::vector<std::string> learn;
  // For dropout, and for a built-in model's first weights.
  uint64_t seed = 0;
};

// In training, batch norm and dropout do as the model's file says.
enum class Use : uint8_t { kInference, kTraining };

// Copies of a handle are the same model.
class Model {
 public:
  // An ONNX or .tdm file, or a built-in name such as "resnet50". Load it outside any function being
  // compiled.
  explicit Model(const std::filesystem::path& file, const LoadOptions& options = {});

  std::vector<std::string> input_names() const;
  std::vector<std::string> output_names() const;

  // Takes the inputs in the order of their names. An index outside its table throws InputError,
  // here or from the compiled function that calls this.
  Tensors operator()(const Tensors& inputs, Use use) const;

  // Those that training learns. Throws InputError if the file leaves that open for some.
  NamedTensors parameters() const;
  // Its running statistics, and the tensors that stay fixed.
  NamedTensors buffers() const;

  // As safetensors, with the names and shapes of PyTorch's `state_dict`. A name that ends in .onnx
  // gets the whole model, for inference.
  void save(const std::filesystem::path& path) const;

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace tandem
