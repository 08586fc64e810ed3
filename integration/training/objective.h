#pragma once

#include "integration/training/loss_flags.h"
#include "runtime/random.h"
#include "tandem/tensor.h"

namespace tandem {

// The loss of a run, once the flags, the model and the labels have had their say.
struct Objective {
  // `outputs` are those of `scored`. The labels are undefined if it takes none.
  Tensor loss(TensorSpan outputs, const Tensor& given_labels) const;

  // Each has a value for every sample.
  enum Score : uint8_t { kLossSum, kTargets, kTop1Hits, kTop5Hits };
  // For validation. The hits are left out where the loss has none. With no labels there is only the
  // batch's mean loss.
  Tensors scores(TensorSpan outputs, const Tensor& given_labels, bool counts_hits) const;
  // The one output, as the loss takes it.
  Tensor prediction(TensorSpan outputs) const;

  Tensor random_labels(int64_t rows, Random& random, Device device) const;
  // Such as "1000 classes" or "mse loss".
  std::string describe() const;

  LossKind kind = LossKind::kCrossEntropy;
  // It only gives a step something to time: the mean size of every output's values.
  bool is_stand_in = false;
  // The numbers of the model's outputs. There is one, unless it is a stand-in.
  std::vector<size_t> scored;
  // Empty if it takes none.
  std::optional<Field> labels;
  // These four are for cross-entropy.
  int class_axis = 1;
  int64_t classes = 0;
  bool takes_probabilities = false;
  float label_smoothing = 0;
};

}  // namespace tandem
