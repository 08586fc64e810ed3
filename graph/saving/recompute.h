// These add clones of forward nodes, so no pass may merge duplicates after them. An effort is in
// [0, 1], and 1 saves the most.
#pragma once

#include "graph/saving/step_outline.h"

namespace tandem {

// Makes again the saved values that a few passes over other saved values give, such as a batch
// norm's result. Returns nothing if there are none.
std::optional<Graph> recompute_cheap_values(const Graph& graph, const StepOutline& outline,
                                            double effort);

// Keeps only what enters each segment of the forward pass. `saved_share` is how much of a saved
// value a later method will leave.
Graph recompute_segments(const Graph& graph, const StepOutline& outline, double effort,
                         double saved_share = 1);

}  // namespace tandem
