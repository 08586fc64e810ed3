#include "graph/compile/pipeline.h"

#include "graph/fusion/fusion.h"
#include "graph/passes/passes.h"
#include "graph/saving/recompute.h"
#include "graph/split/slice_logits.h"
#include "graph/split/split.h"
#include "runtime/backend.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

// Empty if the stage has nothing to do.
using Change = std::optional<Graph>;

struct Stage {
  Part part;
  // The lowest that runs it.
  int level;
  std::string_view name;
  Change (*run)(const Graph&, const PipelineJob&);
};

template <auto kPass>
Change always(const Graph& graph, const PipelineJob&) {
  return kPass(graph);
}

template <auto kPass, bool Target::* kWanted>
Change if_target(const Graph& graph, const PipelineJob&) {
  return target_of(graph.device).*kWanted ? Change(kPass(graph)) : std::nullopt;
}

template <auto kMethod>
Change saving(const Graph& graph, const PipelineJob& job) {
  return job.saving != nullptr ? (job.saving->*kMethod)(graph) : std::nullopt;
}

Change split(const Graph& graph, const PipelineJob& job) {
  if (!job.split) return std::nullopt;
  return split_over_units(remove_dead_code(graph), *job.split, *job.split_load);
}

Change fold_norms(const Graph& graph, const PipelineJob& job) {
  return fold_batch_norm(graph, job.has_prelude);
}

Change logits_in_slices(const Graph& graph, const PipelineJob& job) {
  return slice_logits(graph, job.may_recompute);
}

// A library's kernel cannot unpack the quantiser's codes, as a loop does.
template <auto kPass>
Change if_it_wins(const Graph& graph, const PipelineJob& job) {
  if (!job.referee || job.may_quantize || !target_of(graph.device).has_library_fusions)
    return std::nullopt;
  return kPass(graph, job.referee);
}

// The quantiser's kernels take loops in, and would work the terms out for each value.
Change inline_terms(const Graph& graph, const PipelineJob& job) {
  if (job.may_quantize) return std::nullopt;
  return if_target<inline_channel_terms, &Target::batches_small_kernels>(graph, job);
}

Change fuse_into_chosen(const Graph& graph, const PipelineJob& job) {
  const auto chosen = [&](const Node& node) { return job.algorithms[&node - graph.nodes.data()]; };
  return fuse_convolutions(graph, chosen, job.spares_memory);
}

// The quantiser weighs a saved value by the one product that reads it.
Change in_pairs(const Graph& graph, const PipelineJob& job) {
  if (job.may_quantize) return std::nullopt;
  return if_target<pair_gradients, &Target::fuses_into_convolutions>(graph, job);
}

// A fused convolution makes its input again from the saved value before it. Where they are not
// fused, a kernel of its own does, if that takes just one read and one write.
Change remake_inputs(const Graph& graph, const PipelineJob& job) {
  constexpr double kReadAndWrite = 2.5;
  if (!job.remakes_inputs) return std::nullopt;
  const StepOutline outline(graph, reuses_inputs(job.level), usual_costs(graph));
  return recompute_cheap_values(graph, outline, 1, kReadAndWrite);
}

using enum Part;
constexpr auto kStages = std::to_array<Stage>({
    {kRewrite, 0, "split_over_units", split},

    // Local rewrites. Removing dead code first gives the next pass true counts of readers.
    {kRewrite, 1, "simplify", always<simplify>},
    {kRewrite, 1, "remove_dead_code", always<remove_dead_code>},
    // Whole-graph rewrites. The two directions of a decomposed op repeat some terms.
    {kRewrite, 2, "compose_rearrangements", always<compose_rearrangements>},
    {kRewrite, 2, "remove_dead_code", always<remove_dead_code>},
    {kRewrite, 3, "view_other_layouts",
     if_target<view_other_layouts, &Target::fuses_into_convolutions>},
    {kRewrite, 2, "fold_batch_norm", fold_norms},
    {kRewrite, 3, "decompose", always<decompose>},
    {kRewrite, 2, "merge_duplicates", always<merge_duplicates>},
    {kRewrite, 2, "remove_dead_code", always<remove_dead_code>},
    {kRewrite, 2, "slice_logits", logits_in_slices},
    {kRewrite, 3, "join_conv_statistics",
     if_target<join_conv_statistics, &Target::has_library_fusions>},
    {kRewrite, 3, "move_norms_into_convolutions", if_it_wins<move_norms_into_convolutions>},
    {kRewrite, 3, "move_casts_beside_loops",
     if_target<move_casts_beside_loops, &Target::has_library_fusions>},
    {kRewrite, 3, "join_product_epilogues", if_it_wins<join_product_epilogues>},
    {kRewrite, 3, "fuse", always<fuse>},
    {kRewrite, 1, "fold_constants", always<fold_constants>},
    {kRewrite, 3, "inline_channel_terms", inline_terms},
    {kRewrite, 3, "pack_masks", always<pack_masks>},
    {kRewrite, 3, "batch_small_ops", if_target<batch_small_ops, &Target::batches_small_kernels>},

    // The compiler has chosen the convolutions by now, since that decides what can move into them.
    {kFuseIntoConvolutions, 3, "fuse_convolutions", fuse_into_chosen},
    {kFuseIntoConvolutions, 3, "absorb_casts", always<absorb_casts>},

    {kOrder, 3, "pair_gradients", in_pairs},
    {kOrder, 3, "chain_convolutions",
     if_target<chain_convolutions, &Target::fuses_into_convolutions>},
    {kOrder, 3, "join_rows", if_target<join_rows, &Target::has_row_programs>},

    // From here on the order of the nodes matters.
    {kOrder, 2, "schedule", always<schedule>},
    {kOrder, 3, "remake_inputs", remake_inputs},

    // And from here on no node is moved or dropped.
    {kSaveMemory, 0, "recompute_cheap_values", saving<&SavingPasses::recompute_cheap>},
    {kSaveMemory, 0, "recompute_segments", saving<&SavingPasses::recompute_rest>},
    {kSaveMemory, 0, "shave_peak", saving<&SavingPasses::shave>},
    {kSaveMemory, 0, "quantize", saving<&SavingPasses::quantize>},
    {kSaveMemory, 0, "swap", saving<&SavingPasses::swap_out>},
    {kSaveMemory, 0, "insert_copies", always<insert_copies>},
    {kSaveMemory, 0, "cut_at_pause", always<cut_at_pause>},
    // The compiler then chooses the other kernels, plans the memory, and makes the kernels.
});

void check_and_dump(const Graph& graph, std::string_view stage, double seconds, IrDump& dump) {
  if (dump.is_on()) {
    dump.write(fmt::format("{}.txt", stage),
               fmt::format("# {}: {} nodes, {:.1f} ms\n{}", stage, graph.nodes.size(),
                           seconds * 1e3, to_text(graph)));
  }
  try {
    verify(graph);
  } catch (const Error& error) {
    fail<Error>("internal error, please report it: after {}, {}", stage, error.what());
  }
}

}  // namespace

Graph run_part(Part part, Graph graph, const PipelineJob& job, IrDump& dump) {
  for (const Stage& stage : kStages) {
    if (stage.part != part || stage.level > job.level) continue;
    throw_if_interrupted();
    const Stopwatch stopwatch;
    Change changed = stage.run(graph, job);
    if (!changed) continue;
    graph = *std::move(changed);
    check_and_dump(graph, stage.name, stopwatch.seconds(), dump);
  }
  return graph;
}

}  // namespace tandem
