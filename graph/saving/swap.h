#pragma once

#include "graph/saving/step_outline.h"
#include "runtime/swap/space.h"

namespace tandem {

// Moves saved values out and back, the earliest first, since they wait longest. Each copy gets as
// long as memory allows. With an effort of 1, only late values that do not raise the peak stay.
Graph swap_saved_values(const Graph& graph, const StepOutline& outline, double effort,
                        const std::shared_ptr<SwapSpace>& space);

}  // namespace tandem
