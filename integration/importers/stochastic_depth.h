#pragma once

#include "integration/importers/network.h"

namespace tandem::imported {

// Stochastic depth multiplies a branch by a random mask, and divides by the mask's mean. This makes
// inference take that mean for the mask, which leaves the branch as it is. It comes before
// `complete`.
void switch_off_stochastic_depth(Network& network);

}  // namespace tandem::imported
