#pragma once

#include "integration/importers/network.h"
#include "tandem/layers.h"

namespace tandem::imported {

// The network of a built-in model on the CPU, with a copy of its weights. It takes "images" of any
// batch and size, and gives "logits".
Network network_of(Module& model, int64_t channels);

}  // namespace tandem::imported
