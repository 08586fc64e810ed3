// Any network as a classifier, which is what training works with.
#pragma once

#include "integration/data/fields.h"
#include "integration/importers/head.h"
#include "integration/importers/model.h"

namespace tandem::imported {

// The batch that a network takes, and how its outputs become logits.
class ClassifierLayout {
 public:
  // Drops a Softmax that ends the network. Throws InputError if it cannot classify.
  ClassifierLayout(const std::shared_ptr<Network>& network, const std::vector<Shape>& shapes);

  // For real data. Throws InputError unless the network has one output, of logits or probabilities.
  void require_suitable_head(std::string_view model) const;
  // Tells the user where training this is not what they may expect.
  void give_notices(bool trains) const;

  // The network's own inputs, except that a lone input of images is always an `image_field`.
  const Fields& inputs() const { return inputs_; }
  int64_t classes() const { return classes_; }
  // Token numbers are drawn from their tables, other integers and truths are 1, and floats are
  // normal.
  Tensors random_batch(int64_t rows, uint64_t seed, Device device) const;

  const std::shared_ptr<const Network>& network() const { return network_; }
  // As the network has them, each without its first axis.
  const std::vector<Shape>& input_shapes() const { return shapes_; }
  Tensor logits(const Values& outputs, Device device) const;

 private:
  std::shared_ptr<const Network> network_;
  std::vector<Shape> shapes_;
  Fields inputs_;
  std::vector<Shape> output_shapes_;
  // The outputs that make up the logits.
  std::vector<size_t> scored_;
  int64_t classes_ = 0;
  Head head_;
};

class Classifier final : public Module {
 public:
  Classifier(ClassifierLayout layout, const Model::Options& options);

  // The logits for a batch, which has a tensor for each of the layout's inputs.
  Tensor classify(TensorSpan batch);
  const Model& model() const { return model_; }

 protected:
  Tensor forward(Tensor x) override;

 private:
  ClassifierLayout layout_;
  Model model_;
};

}  // namespace tandem::imported
