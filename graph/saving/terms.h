// Finds what the backward pass really takes from the saved values.
//
// A fused backward kernel may work out a ReLU's mask, or a convolution's input, from a saved value.
// Doing so from a rounded value would bias the gradient. So what is stored is each *term*: a
// largest part of a backward program that needs no gradient. Gradients are linear in those. A term
// that is true or false is stored exactly, in one bit.
#pragma once

#include <map>

#include "graph/saving/step_outline.h"

namespace tandem {

// The terms that come from the same large values, and so share one pass over them.
struct TermGroup {
  // Over [rows, columns], with operands numbered by the graph's values. It stores each term.
  LoopProgram program;
  // The shape of each term, with no place yet.
  Coding shape;
  // The node that makes the last of its inputs.
  NodeId after = 0;
};

struct TermId {
  int group = 0;
  // The number of its store, which is packed for a mask.
  int store = 0;
  auto operator<=>(const TermId&) const = default;
};

// How a backward node comes by its terms.
struct TermReader {
  struct Use {
    TermId term;
    // Of the saved values in the reader's program.
    Shape strides;
  };
  // For each of its programs, by instruction.
  std::vector<std::map<int, Use>> programs;
  // For a node with no program, by input.
  std::map<int, TermId> inputs;
};

struct Terms {
  std::vector<TermGroup> groups;
  std::map<NodeId, TermReader> readers;
};

// For the earliest `share` of the bytes that can be quantised.
Terms find_terms(const Graph& graph, const StepOutline& outline, double share);

// With operands numbered by the graph's values. None unless the node is a loop or a fused
// convolution.
std::vector<LoopProgram> programs_of(const Graph& graph, const Node& node);

}  // namespace tandem
