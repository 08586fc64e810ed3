#pragma once

#include "graph/saving/bit_ledger.h"
#include "graph/saving/step_outline.h"

namespace tandem {

struct QuantizedGraph {
  Graph graph;
  // Null if nothing could be quantised.
  std::shared_ptr<BitLedger> ledger;
};

// Stores in a few bits the earliest `share` of what the backward pass reads.
QuantizedGraph quantize_saved_values(const Graph& graph, const StepOutline& outline, double share,
                                     const MemoryOptions& options);

}  // namespace tandem
