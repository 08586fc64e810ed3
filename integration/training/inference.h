#pragma once

#include "integration/api/step_runner.h"
#include "integration/importers/model.h"
#include "integration/importers/model_file.h"
#include "integration/training/options.h"

namespace tandem::imported {

// The file's model, or else the built-in one, with the values of --weights and the roles of the
// flags.
ModelFile open_with_weights(const TrainOptions& options);

// A model's own inputs to its own outputs, for one list of shapes, in one mode.
class Inference {
 public:
  // Only the arrays that decide a shape need their bytes.
  Inference(const TrainOptions& options, const ModelFile& file, const std::vector<Array>& inputs,
            Purpose purpose = Purpose::kEvaluation);
  Inference(const Inference&) = delete;
  Inference& operator=(const Inference&) = delete;

  StepRunner& runner() { return runner_; }
  // Throws OutOfMemory.
  void prepare() { runner_.prepare(types_, device_); }

  Tensors upload(const std::vector<Array>& inputs) const;
  // Returns when the device has finished. Throws InputError for a fault, such as a bad index.
  Tensors run(const Tensors& uploaded);
  // One array for each output of the model, in the element type that the model gives it.
  std::vector<Array> download(const Tensors& results) const;

 private:
  Tensors step(TensorSpan inputs);

  Device device_;
  DType dtype_;
  Purpose purpose_;
  std::shared_ptr<const Network> network_;
  Model model_;
  // For each input: defined if it is a constant.
  Values bound_;
  // Of the other inputs, after a scalar that names the device even if there are none.
  Types types_{TensorType()};
  // For each output: its element type and shape, and its bytes if it is a constant.
  std::vector<Array> outputs_;
  std::vector<bool> is_computed_;
  StepRunner runner_;
};

}  // namespace tandem::imported
