// Any network as a function of batches, which is what training works with.
#pragma once

#include "integration/data/fields.h"
#include "integration/importers/model.h"

namespace tandem::imported {

// The batch that a network takes.
class BatchLayout {
 public:
  // Throws InputError unless every input has the batch as its first axis.
  BatchLayout(const std::shared_ptr<const Network>& network, const std::vector<Shape>& shapes);

  // Tells the user where training this is not what they may expect.
  void give_training_notices() const;

  // The network's own inputs, except that a lone input of images is always an `image_field`.
  const Fields& inputs() const { return inputs_; }

  // Token numbers are drawn from their tables, other integers and truths are 1, and floats are
  // normal.
  Tensors random_batch(int64_t rows, uint64_t seed, Device device) const;

  const std::shared_ptr<const Network>& network() const { return network_; }
  // As the network has them, each without its first axis.
  const std::vector<Shape>& input_shapes() const { return shapes_; }
  // Of every value of the network, for the batch that it was made with.
  const std::vector<Shape>& value_shapes() const { return value_shapes_; }

 private:
  std::shared_ptr<const Network> network_;
  std::vector<Shape> shapes_;
  Fields inputs_;
  std::vector<Shape> value_shapes_;
};

class NetworkModule final : public Module {
 public:
  NetworkModule(BatchLayout layout, const Model::Options& options);

  // The batch has a tensor for each of the layout's inputs.
  Values outputs(TensorSpan batch);
  const Model& model() const { return model_; }

 protected:
  Tensor forward(Tensor x) override;

 private:
  BatchLayout layout_;
  Model model_;
};

}  // namespace tandem::imported
