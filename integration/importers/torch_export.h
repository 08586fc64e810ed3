#pragma once

#include "integration/importers/network.h"
#include "integration/importers/torch_metadata.h"

namespace tandem::imported {

// Gives the network what PyTorch's newer exporter says of it: each tensor's role and names, and how
// its nodes train. That exporter's optimiser merges equal tensors, folds small transpositions and
// drops biases of zeros, all of which is undone where the nodes' calls show it. What it has done
// beyond that leaves a tensor unstated, or a parameter lost.
//
// It comes before `complete`. It does nothing and returns false for a file of another exporter.
bool adopt_torch_export(Network& network, const TorchMetadata& metadata);

}  // namespace tandem::imported
