// Which part of an op each unit computes, and which part of the operands that takes.
#pragma once

#include "graph/split/grid.h"
#include "ops/defs/conv.h"
#include "ops/defs/rearrange.h"

namespace tandem {

// Runs that cover [0, size) and differ in length by at most one. There are fewer than `parts` if
// the size is smaller.
std::vector<AxisRun> even_runs(int64_t size, int64_t parts);

struct FilterShare {
  AxisRun filters;
  // The input's channels that these filters read.
  AxisRun channels;
  int64_t groups = 1;
};

// Along the height or the width.
struct SideShare {
  AxisRun outputs;
  // With its halo. It reaches into the padding.
  AxisRun inputs;
  // How many of those are not padding.
  int64_t real_inputs = 0;
};

struct ConvShares {
  ConvShares(const ConvGeometry& conv, const UnitGrid& grid);

  // A share never cuts across groups: it has several whole ones, or a part of one.
  std::vector<FilterShare> filters;
  std::array<std::vector<SideShare>, 2> sides;
  // Shares this many apart along a side read no input in common.
  Size2d periods;
  // The pixels that are read again, by a share of other rows or columns, in one image.
  int64_t halo_pixels = 0;
};

}  // namespace tandem
