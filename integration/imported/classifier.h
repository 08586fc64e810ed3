// Any network as a classifier of one batch tensor, which is what training and its feeds work with.
#pragma once

#include "integration/imported/model.h"

namespace tandem::imported {

// How the inputs of a network lie in the batch, and how its outputs become logits.
//
// A lone input of images is the batch itself. Other inputs lie one after another in a row for each
// sample, as [N, 1, 1, values].
class ClassifierLayout {
 public:
  // Drops a Softmax that ends the network. Throws InputError if it cannot classify.
  ClassifierLayout(const std::shared_ptr<Network>& network, const std::vector<Shape>& shapes);

  // Tells the user where training this is not what they may expect.
  void give_notices(bool trains) const;

  static bool takes_images(const Network& network);
  // Of the batch, without its first axis.
  Shape sample_shape() const;
  int64_t classes() const { return classes_; }
  // Token numbers are drawn from their tables, other integers and truths are 1, and floats are
  // normal.
  Tensor random_batch(const TensorType& type, uint64_t seed, Device device) const;

  const std::shared_ptr<const Network>& network() const { return network_; }
  // Each without its first axis.
  const std::vector<Shape>& input_shapes() const { return shapes_; }
  Values unpack(const Tensor& batch) const;
  Tensor logits(const Values& outputs, Device device) const;

 private:
  std::shared_ptr<const Network> network_;
  std::vector<Shape> shapes_;
  std::vector<Shape> output_shapes_;
  // The outputs that make up the logits.
  std::vector<size_t> scored_;
  int64_t classes_ = 0;
};

class Classifier final : public Module {
 public:
  Classifier(ClassifierLayout layout, const Model::Options& options);

 protected:
  Tensor forward(Tensor x) override;

 private:
  ClassifierLayout layout_;
  Model model_;
};

}  // namespace tandem::imported
