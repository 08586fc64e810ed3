#pragma once

#include "integration/harness/sweep.h"

namespace tandem {

// A table for each metric, one for memory and start-up, and the cells that have no figures.
std::string format_sweep(const Sweep& sweep);

// Such as "jit, batch 8, 2 ranks".
std::string describe_cells(const std::vector<const Cell*>& group);

}  // namespace tandem
