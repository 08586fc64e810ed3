// A forward pass and its backward pass are compiled as one graph, so that every pass sees both. A
// pause keeps them apart, until `cut_at_pause` makes two halves that run at different times.
#pragma once

#include "graph/ir/graph.h"

namespace tandem {

// Takes all that the forward pass must have finished, and gives the gradients of its outputs.
struct Pause {
  static constexpr std::string_view kName = "pause";
  static constexpr OpTraits kTraits{.is_collective = true};

  // How many of the graph's outputs are the forward pass's.
  size_t outputs = 0;
  Types gradients;

  static void fields(auto& self, auto&& visit) {
    visit("outputs", self.outputs);
    visit("gradients", self.gradients);
  }

  Types infer(TypeSpan) const { return gradients; }
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// None if the graph has no pause.
inline NodeId find_pause(const Graph& graph) {
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (graph.nodes[id].op.get_if<Pause>() != nullptr) return id;
  }
  return kNone;
}

}  // namespace tandem
