// Every stage that changes a graph, from the trace to what the memory planner takes.
#pragma once

#include "graph/ir/graph.h"
#include "graph/ir/ir_dump.h"
#include "graph/saving/saver.h"
#include "graph/split/grid.h"
#include "ops/tuning/contest.h"

namespace tandem {

inline constexpr int kHighestLevel = 3;

// The list is cut into parts, since the compiler runs the later ones several times to see what
// fits.
enum class Part : uint8_t { kRewrite, kFuseIntoConvolutions, kOrder, kSaveMemory };

// What the stages need beside the graph.
struct PipelineJob {
  int level = 0;
  std::optional<UnitGrid> split;
  // Where a split leaves its figures.
  SplitLoad* split_load = nullptr;
  bool may_recompute = false;
  bool may_quantize = false;
  // What depends only on steady weights will be worked out once.
  bool has_prelude = false;
  // Optional. Without it, no work moves into a library's kernel.
  Referee referee;

  // For each node, the candidate that will run it, if that can take in loops. Otherwise empty.
  std::vector<std::string> algorithms;
  bool spares_memory = false;
  bool remakes_inputs = false;
  // Null to save none.
  SavingPasses* saving = nullptr;
};

// Verifies the graph after each stage.
Graph run_part(Part part, Graph graph, const PipelineJob& job, IrDump& dump);

// Whether the memory planner may write a result over an input that it is the last to read.
constexpr bool reuses_inputs(int level) { return level >= 2; }

}  // namespace tandem
