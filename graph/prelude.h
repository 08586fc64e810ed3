// Inference would scale and pack the same weights on every call. A prelude does that once, and
// again whenever a weight has changed.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace tandem {

struct SplitGraph {
  // Has no inputs or outputs. It updates new captures, which the rest reads.
  Graph prelude;
  Graph rest;
};

// Empty if the graph changes any capture, or has no weight to pack that is the same on every call.
std::optional<SplitGraph> split_off_prelude(const Graph& graph);

}  // namespace tandem
