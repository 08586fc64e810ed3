// Gives a network's open dimensions their sizes, and holds shapes against those that it declares.
#pragma once

#include "integration/data/image.h"
#include "integration/importers/network.h"

namespace tandem::imported {

using NamedShapes = std::map<std::string, Shape>;

struct ShapeRequest {
  NamedShapes named;
  // For the first axis of each input that shares the first input's. It overrides all else.
  std::optional<int64_t> batch;
  std::optional<ImageSize> image_size;
  // For what is still open. Failing these, a batch has one sample.
  NamedShapes defaults;
};

// Throws InputError for a size that stays open, and for an input that decides a shape.
std::vector<Shape> choose_input_shapes(const Network& network, const ShapeRequest& request);

// Whether the input holds images as [N, H, W, C], as TensorFlow's do.
bool has_channels_last(const Input& input);

struct Rebatching {
  int64_t fixed = 1;
  int64_t wanted = 1;
  // The inputs at the fixed batch size.
  std::vector<Shape> declared;
};
// Throws InputError unless the shapes are as declared, but for the batch size.
std::optional<Rebatching> check_input_shapes(const Network& network,
                                             const std::vector<Shape>& shapes);
// The same, with a notice if the batch size differs.
void announce_input_shapes(const Network& network, const std::vector<Shape>& shapes);

}  // namespace tandem::imported
