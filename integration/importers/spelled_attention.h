// Attention as exporters spell it out in products and a softmax.
#pragma once

#include "integration/importers/operators/call.h"

namespace tandem::imported {

struct SpelledAttention {
  // Gives the last node's result, or nothing if the operands do not suit the fused op.
  std::optional<Value> run(const std::function<Value(ValueNumber)>& read,
                           const Surroundings& around) const;

  // In an order that they can run in. Only the last one's result is read by any other node.
  std::vector<const Node*> nodes;
  ValueNumber queries = kAbsent;
  ValueNumber turned_keys = kAbsent;
  // They multiply or divide the queries, the keys or the scores by their second input.
  std::vector<const Node*> scalings;
  ValueNumber mask = kAbsent;
  const Node* softmax = nullptr;
  // What takes the place of a NaN among the weights.
  ValueNumber instead_of_nan = kAbsent;
  const Node* dropout = nullptr;
};

std::vector<SpelledAttention> find_spelled_attention(const Network& network);

}  // namespace tandem::imported
