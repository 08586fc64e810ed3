#pragma once

#include "integration/importers/operators/call.h"

namespace tandem::imported {

// Runs the nodes of a network that fixes its batch size on a batch of another size.
struct FixedBatch {
  // `run` calls the node's operator. Throws InputError where the samples would not stay apart.
  Values run_node(const Node& node, int opset, Values inputs,
                  const std::function<Values(Values)>& run) const;

  // Of every value, in a run at the fixed size.
  std::vector<Shape> shapes;
  int64_t fixed = 1;
  int64_t wanted = 1;
};

}  // namespace tandem::imported
