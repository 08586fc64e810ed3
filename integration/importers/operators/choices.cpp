// The operators that the reader makes, to choose between values. table.h describes them.
#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

bool condition_of(const Call& call, size_t input) {
  const Shape values = call.sizes("its condition", input);
  require_count("its condition", values.size(), 1);
  return values[0] != 0;
}

Values gate(const Call& call) {
  return {condition_of(call, 1) == call.flag(kGateSide) ? call.input(0) : Value()};
}

Values merge_branches(const Call& call) {
  const size_t count = call.node().outputs.size();
  const size_t first = condition_of(call, 0) ? 1 : 1 + count;
  Values results;
  for (size_t i = 0; i < count; ++i) results.push_back(call.input(first + i));
  return results;
}

Values in_training(const Call& call) {
  return {call.input(call.surroundings().purpose == Purpose::kEvaluation ? 1 : 0)};
}

}  // namespace

Operators choice_operators() {
  return {{.name = kGate, .run = gate, .deciding = operands(1), .keeps_values = true},
          {kMerge, merge_branches, operands(0)},
          {kInTraining, in_training}};
}

}  // namespace tandem::imported
