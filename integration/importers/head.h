// What a network's last nodes show of its outputs.
#pragma once

#include "integration/importers/network.h"

namespace tandem::imported {

// As in [N, classes], [N, tokens, classes] and [N, classes, H, W].
inline int class_axis(const Shape& shape) { return shape.size() == 3 ? 2 : 1; }

// The loss takes the softmax itself, so one that ends the network is left out. `shapes` has every
// value's.
void drop_final_softmax(Network& network, ValueNumber output, const std::vector<Shape>& shapes);

struct Head {
  // The loss then takes their logarithms for logits.
  bool gives_probabilities = false;
  // Why the outputs are not one tensor of logits or of probabilities. Empty if nothing shows that.
  std::string objection;
};

Head head_of(const Network& network, const std::vector<Shape>& shapes);

}  // namespace tandem::imported
