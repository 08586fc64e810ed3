#pragma once

#include <span>

#include "integration/importers/network.h"
#include "integration/importers/torch_metadata.h"

namespace tandem::imported {

// Marks what matters only in training, and so is in the calls of PyTorch's newer exporter but not
// in its nodes: a batch norm that trains, an embedding's padding row, and `detach`. There is a call
// for each of the first nodes.
void adopt_training_of_calls(Network& network, std::span<const TorchCall> calls);

}  // namespace tandem::imported
