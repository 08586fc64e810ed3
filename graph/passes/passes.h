// Each pass is a function from graph to graph, in a file of its own. pipeline.cpp orders them.
#pragma once

#include <functional>

#include "graph/graph.h"

namespace tandem {

// Rewrites that look at one node and its producers, and change no bits.
Graph simplify(const Graph& graph);
Graph remove_dead_code(const Graph& graph);
Graph merge_duplicates(const Graph& graph);
// Moves an inference batch norm into the weights of the convolution before it.
Graph fold_batch_norm(const Graph& graph);
// Makes each product with a steady weight a 1x1 convolution, which a CPU packs once and fuses into.
Graph products_as_convolutions(const Graph& graph);

// Turns library ops into maps and reductions, for `fuse`.
Graph decompose(const Graph& graph);
// Joins an f16 convolution and the statistics that a batch norm takes of it, for cuDNN.
Graph join_conv_statistics(const Graph& graph);
// Gathers maps and reductions into `Fused` ops.
Graph fuse(const Graph& graph);
// The candidate that will run a node, if that can take in other work. Otherwise empty.
using ConvAlgorithms = std::function<std::string(const Node&)>;
// Moves fused ops into the CPU's convolutions beside them, as `FusedConv` ops.
// A map of several images, such as a residual sum, can write over one of them, but not from inside
// a convolution. `spares_memory` leaves such forward maps alone.
Graph fuse_convolutions(const Graph& graph, const ConvAlgorithms& algorithm_of,
                        bool spares_memory = false);
// Lets a fused op that only asks whether a value is zero, as a ReLU's gradient does, load one bit.
Graph pack_masks(const Graph& graph);
// Gathers the small fused ops at the start and the end of a step into `FusedBatch` ops.
Graph batch_small_ops(const Graph& graph);
// Computes, now, the small values that depend on no input and no capture.
Graph fold_constants(const Graph& graph);
// Reorders the nodes for a lower peak of memory.
Graph schedule(const Graph& graph);
// Adds the copies that let every result be computed straight into its own memory.
Graph insert_copies(const Graph& graph);

}  // namespace tandem
