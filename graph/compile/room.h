// Whether a step fits.
#pragma once

#include <optional>

#include "graph/memory/plan.h"

namespace tandem {

// What running the graph's nodes one by one needs at the least: its live tensors, with no
// workspace.
MemoryPlan estimate_eager_memory(const Graph& graph);

// Returns the bytes left over, or throws OutOfMemory with the size needed.
int64_t require_room(const Graph& graph, const MemoryPlan& plan);

// The tensors on the graph's device that its plan will not count.
int64_t bytes_beside(const Graph& graph);

class OverBudget : public OutOfMemory {
 public:
  // `means` is such as "with recompute".
  OverBudget(int64_t budget, int64_t least, std::string_view means);
  int64_t least() const { return least_; }

 private:
  int64_t least_;
};

}  // namespace tandem
