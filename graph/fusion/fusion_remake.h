#pragma once

#include "graph/fusion/fusion_groups.h"

namespace tandem {

// Adds to a group the cheap maps of earlier groups that cost less memory traffic to compute again
// than to load. That is how a ReLU's mask comes from the batch norm's input, which the gradient
// reads anyway. `is_stored` marks the values that will be written to memory in any case.
Group with_remade_maps(const FusionView& view, const Group& group,
                       const std::vector<bool>& is_stored);

}  // namespace tandem
