// Arithmetic on the boxes that `Rearrange` copies.
#pragma once

#include "ops/defs/rearrange.h"

namespace tandem {

// Some elements of a tensor, counted by these extents.
struct Walk {
  Shape extents;
  Box::Side side;
  // The same elements' places in another tensor.
  Box::Side other;
};

// Takes a walk in the target of a box that fills it, and gives the walk in the box's source. That
// may have more axes. Empty if no walk can say it.
std::optional<Walk> trace_back(const Walk& walk, const Box& box);

// False also where that is hard to tell.
bool write_apart(const Box& a, const Box& b);

}  // namespace tandem
