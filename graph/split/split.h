#pragma once

#include "graph/ir/graph.h"
#include "graph/split/grid.h"

namespace tandem {

// Replaces each convolution and matrix product by one for each unit that has a share of it. A unit
// also computes the gradients of its share of a convolution. Sets `load`.
Graph split_over_units(const Graph& graph, const UnitGrid& grid, SplitLoad& load);

}  // namespace tandem
