// The passes that put several ops into one kernel. graph/compile/pipeline.cpp orders them.
#pragma once

#include <functional>
#include <map>

#include "graph/ir/graph.h"
#include "ops/tuning/contest.h"

namespace tandem {

// Joins an f16 convolution and the statistics that a batch norm takes of it, for cuDNN.
Graph join_conv_statistics(const Graph& graph);
// Makes the ops of norm_conv.h from those, wherever the referee agrees.
Graph move_norms_into_convolutions(const Graph& graph, const Referee& referee);
// Makes `ProductEpilogue` ops, wherever that saves a loop and the referee agrees.
Graph join_product_epilogues(const Graph& graph, const Referee& referee);
// Exchanges a cast and a reshape, where the cast can then join a loop.
Graph move_casts_beside_loops(const Graph& graph);
// Gathers maps and reductions into `Fused` ops.
Graph fuse(const Graph& graph);
// The candidate that will run a node, if that can take in other work. Otherwise empty.
using ConvAlgorithms = std::function<std::string(const Node&)>;
// Moves fused ops into the CPU's convolutions beside them, as `Contraction` ops.
// A map of several images, such as a residual sum, can write over one of them, but not from inside
// a convolution. `spares_memory` leaves such forward maps alone.
Graph fuse_convolutions(const Graph& graph, const ConvAlgorithms& algorithm_of,
                        bool spares_memory = false);
// Lets a `Contraction` take its weight and bias in f32, in place of their casts to bf16.
Graph absorb_casts(const Graph& graph);
// The input's gradients whose kernels gain by doing the weight's too, each with that.
std::map<NodeId, NodeId> find_gradient_pairs(const Graph& graph);
// Makes a `GradientPair` of each.
Graph pair_gradients(const Graph& graph);
// Joins each depthwise convolution with its neighbours, where their weights are packed already.
Graph chain_convolutions(const Graph& graph);
// Joins the fused ops around a reduction of each row, as in a softmax or a norm, into `RowProgram`
// ops.
Graph join_rows(const Graph& graph);
// Lets a fused op that only asks whether a value is zero, as a ReLU's gradient does, load one bit.
Graph pack_masks(const Graph& graph);
// Lets the loops over an image work out for themselves what small maps make for each channel.
Graph inline_channel_terms(const Graph& graph);
// Gathers the small fused ops at the start and the end of a step into `FusedBatch` ops.
Graph batch_small_ops(const Graph& graph);

}  // namespace tandem
