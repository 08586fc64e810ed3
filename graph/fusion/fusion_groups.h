// Decides which nodes run in one kernel, and the order of the kernels. It takes linear time, since
// it never searches for cycles: nodes are put in stages, and only nodes of one stage are grouped.
#pragma once

#include "graph/fusion/matrices.h"

namespace tandem {

// How fusion sees a graph.
class FusionView {
 public:
  explicit FusionView(const Graph& graph);

  const Graph& graph() const { return graph_; }
  // Looks through the views that keep each element at its point.
  ValueId source(ValueId value) const { return sources_[value]; }
  // Those views and uniform constants join no group: whoever needs one, has it made.
  bool is_free(NodeId node) const { return roles_[node] == Role::kFree; }
  bool is_fusable(NodeId node) const { return roles_[node] == Role::kFusable; }
  // The squeezed index space of a fusable node.
  const Shape& space(NodeId node) const { return spaces_[node]; }

  TensorType type_in(NodeId node, ValueId value) const { return matrices_.type_in(node, value); }

 private:
  enum class Role : uint8_t { kOpaque, kFree, kFusable };

  const Graph& graph_;
  std::vector<ValueId> sources_;
  std::vector<Role> roles_;
  std::vector<Shape> spaces_;
  Matrices matrices_;
};

// One opaque node, or fusable nodes in graph order that share an index space and reduce the same
// axes. None of them reads a reduction of its own group.
using Group = std::vector<NodeId>;

// Every node that is not free, in groups that can run in this order.
std::vector<Group> find_groups(const FusionView& view);

}  // namespace tandem
