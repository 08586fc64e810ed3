// ONNX does not say which of a model's tensors are learned, so that is told from their use.
#pragma once

#include "integration/imported/network.h"

namespace tandem::imported {

// Exporters merge weights that are equal, as fresh biases and scales are. This gives each its own
// copy again, so that they can train apart. It may come before `complete`.
void untie_merged_weights(Network& network);

// The nodes must be sorted.
void assign_roles(Network& network);

}  // namespace tandem::imported
