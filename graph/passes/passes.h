// Each pass is a function from graph to graph, in a file of its own.
// graph/compile/pipeline.cpp orders them.
#pragma once

#include "graph/ir/graph.h"

namespace tandem {

// Rewrites that look at one node and its producers, and change no bits.
Graph simplify(const Graph& graph);
Graph remove_dead_code(const Graph& graph);
Graph merge_duplicates(const Graph& graph);
// Moves an inference batch norm into the weights of the convolution before it.
Graph fold_batch_norm(const Graph& graph, bool has_prelude);
// Makes one copy of several in a row, and lets attention read its operands where they lie.
Graph compose_rearrangements(const Graph& graph);
// Makes a view of each copy that changes only how the same memory is read.
Graph view_other_layouts(const Graph& graph);
// Turns library ops into maps and reductions, for `fuse`.
Graph decompose(const Graph& graph);
// Computes, now, the small values that depend on no input and no capture.
Graph fold_constants(const Graph& graph);
// Reorders the nodes for a lower peak of memory.
Graph schedule(const Graph& graph);
// Adds the copies that let every result be computed straight into its own memory.
Graph insert_copies(const Graph& graph);
// Follows that. Replaces a pause by a cut, and its results by inputs. Empty if there is none.
std::optional<Graph> cut_at_pause(const Graph& graph);

}  // namespace tandem
