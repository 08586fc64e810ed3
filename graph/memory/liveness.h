#pragma once

#include "graph/ir/graph.h"

namespace tandem {

// For each root value, the last node that reads it or a view of it. A result is read after the last
// node. A value that nothing reads ends where it is made, and an unread input or capture at kNone.
std::vector<NodeId> last_uses(const Graph& graph);

// Whether the node may write this output over the memory of `root`, however it reads that.
bool can_overwrite(const Graph& graph, const Node& node, ValueId root, ValueId output);

}  // namespace tandem
