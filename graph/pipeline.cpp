#include "graph/pipeline.h"

#include "graph/passes/passes.h"
#include "runtime/backend.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

struct Pass {
  std::string_view name;
  Graph (*run)(const Graph&);
  // The lowest level that runs it.
  int level;
  bool is_for_gpus = false;
};

constexpr std::array kRewrites{
    // Local rewrites. Removing dead code first gives the next pass true counts of readers.
    Pass{"simplify", simplify, 1},
    Pass{"remove_dead_code", remove_dead_code, 1},
    // Whole-graph rewrites. The two directions of a decomposed op repeat some terms.
    Pass{"fold_batch_norm", fold_batch_norm, 2},
    Pass{"decompose", decompose, 3},
    Pass{"merge_duplicates", merge_duplicates, 2},
    Pass{"remove_dead_code", remove_dead_code, 2},
    Pass{"join_conv_statistics", join_conv_statistics, 3, true},
    Pass{"fuse", fuse, 3},
    Pass{"fold_constants", fold_constants, 1},
    Pass{"pack_masks", pack_masks, 3},
    // Only a GPU pays dearly for each launch.
    Pass{"batch_small_ops", batch_small_ops, 3, true},
};

// Next, on a CPU, come the choice of convolutions and `fuse_convolutions`.

// From here on the order of the nodes matters.
constexpr std::array kOrderings{Pass{"schedule", schedule, 2}};

// Before this last one come recompute, quantize and swap, in saving/saver.cpp.
constexpr std::array kClosings{Pass{"insert_copies", insert_copies, 0}};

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

Graph run_passes(std::span<const Pass> passes, Graph graph, int level, IrDump& dump) {
  for (const Pass& pass : passes) {
    if (pass.level > level || (pass.is_for_gpus && !is_gpu(graph.device))) continue;
    graph = run_pass(pass.name, [&] { return pass.run(graph); }, dump);
  }
  return graph;
}

}  // namespace

Graph run_pass(std::string_view name, const std::function<Graph()>& pass, IrDump& dump) {
  throw_if_interrupted();
  const Stopwatch stopwatch;
  Graph graph = pass();
  check_and_dump(graph, name, stopwatch.seconds(), dump);
  return graph;
}

Graph rewrite(Graph graph, int level, IrDump& dump) {
  return run_passes(kRewrites, std::move(graph), level, dump);
}

Graph put_in_order(Graph graph, int level, IrDump& dump) {
  return run_passes(kOrderings, std::move(graph), level, dump);
}

Graph close(Graph graph, IrDump& dump) { return run_passes(kClosings, std::move(graph), 0, dump); }

}  // namespace tandem
