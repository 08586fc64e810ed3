#pragma once

#include "graph/ir/graph.h"

namespace tandem {

// What the methods of saving memory do in one step.
struct Savings {
  int64_t recomputed_kernels = 0;
  int64_t recomputed_flops = 0;
  int64_t quantized_values = 0;
  int64_t swapped_bytes = 0;
};

Savings savings_in(const Graph& graph);

// From the ops' costs and the usual rates of such a device. It only ranks one step's plans, and
// uses no timing so that the same flags always give the same plan.
double estimated_seconds(const Graph& graph);
double estimated_seconds(const Graph& graph, const Node& node);

}  // namespace tandem
