// What a network's last nodes show of an output. `shapes` has every value's.
#pragma once

#include "integration/importers/network.h"

namespace tandem::imported {

struct Head {
  // The loss then takes their logarithms for logits.
  bool gives_probabilities = false;
  // Why the output does not suit the loss. Empty if nothing shows that.
  std::string objection;
};

// The losses take the softmax or the sigmoid themselves, so these leave out one that ends the
// network.
Head adopt_class_head(Network& network, ValueNumber output, int class_axis,
                      const std::vector<Shape>& shapes);
Head adopt_binary_head(Network& network, ValueNumber output, const std::vector<Shape>& shapes);

}  // namespace tandem::imported
