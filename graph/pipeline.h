#pragma once

#include <functional>

#include "graph/graph.h"
#include "graph/ir_dump.h"

namespace tandem {

inline constexpr int kHighestLevel = 3;

// These run the passes of a level, and verify the graph after each. The passes of `rewrite` need to
// know nothing of the kernels, and `close` leaves the graph ready to be planned.
Graph rewrite(Graph graph, int level, IrDump& dump);
Graph put_in_order(Graph graph, int level, IrDump& dump);
Graph close(Graph graph, IrDump& dump);

// For a pass that needs more than the graph.
Graph run_pass(std::string_view name, const std::function<Graph()>& pass, IrDump& dump);

// Whether the memory planner may write a result over an input that it is the last to read.
constexpr bool reuses_inputs(int level) { return level >= 2; }

}  // namespace tandem
