// A linear layer takes [batch, tokens, width] as a matrix, and a reshape lies between it and the
// loops beside it. Those loops run over that matrix too, so that they fuse across the reshape.
#pragma once

#include <set>

#include "graph/ir/graph.h"

namespace tandem {

class Matrices {
 public:
  explicit Matrices(const Graph& graph);

  // An operand or a result of the node, as its loop sees it.
  TensorType type_in(NodeId id, ValueId value) const;
  // Whether a view has the same element as its source at each point, in any space that both run
  // over.
  bool keeps_points(const TensorType& source, const TensorType& view) const;

 private:
  // Empty if the node does not run over a matrix.
  std::optional<TensorType> space_of(const Node& node) const;

  const Graph& graph_;
  std::set<Shape> shapes_;
  std::vector<std::optional<TensorType>> spaces_;
};

}  // namespace tandem
