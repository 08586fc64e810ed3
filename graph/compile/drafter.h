// The steps from a rewritten graph to an executable, which the compiler may try in several ways.
#pragma once

#include <unordered_map>

#include "graph/compile/compiler.h"
#include "graph/compile/kernel_tasks.h"
#include "graph/compile/room.h"

namespace tandem {

// A graph whose convolutions are settled and whose nodes are in order, with the kernels so far.
struct Draft {
  Graph graph;
  // Under a budget, a kernel that this leaves too little takes the least, and is not timed.
  WorkspaceRoom room;
  std::unordered_map<std::string, Candidate> choices;
};

class Drafter {
 public:
  explicit Drafter(CompileContext& context)
      : level_(context.level),
        chooser_(context.chooser),
        saver_(context.saver),
        times_(context.times),
        // These two leave so little saved that the tensors in use make up the peak.
        spares_memory_(saver_.options().quantize || saver_.options().swap) {}

  bool is_dry_run() const { return chooser_.policy().is_dry_run; }
  // For the tries that are not the one to show.
  IrDump& no_dump() { return no_dump_; }

  // Whether the loops that join two images stay out of convolutions, and so can work in place.
  bool& spares_memory() { return spares_memory_; }

  // With no budget. Throws OutOfMemory, before any tuning, if no choice of kernels could fit.
  Executable compile_with(Graph graph, const Efforts& efforts, IrDump& dump);

  Draft draft_of(const Graph& graph, WorkspaceRoom room, IrDump& dump);
  // With the methods of saving memory, which know of the draft's kernels.
  QuantizedGraph arranged(Draft& draft, const Efforts& efforts, IrDump& dump);
  // The graph is one of the draft's. This chooses the kernels that it has not chosen yet.
  KernelCosts costs_of(const Graph& graph, Draft& draft);
  MemoryPlan plan(const Graph& graph, std::span<const int64_t> workspace_bytes = {}) const;
  // What the device's free memory leaves for a kernel's workspace.
  int64_t room_in(const Graph& graph) const;
  Executable make_executable(QuantizedGraph step, Draft& draft, IrDump& dump);
  bool has_prelude(const Graph& graph) const;

 private:
  void timed(double& total, const std::function<void()>& work) const;
  bool fuses_convolutions(const Graph& graph) const;
  KernelTasks tasks_of(const Graph& graph, bool (*wants)(const Node&)) const;

  Graph fused(const Graph& graph, std::vector<std::string> algorithms, IrDump& dump) const;
  Graph all_fused(const Graph& graph);
  Graph with_fused_convolutions(const Graph& graph, const WorkspaceRoom& room, IrDump& dump);
  Graph ordered(Graph graph, IrDump& dump) const;
  QuantizedGraph saving(Graph scheduled, const Efforts& efforts, CostsOfKernels costs,
                        IrDump& dump) const;
  int64_t room_at_best(const Graph& graph, const Efforts& efforts);

  Candidate choose(const KernelTask& task, int64_t room);
  void choose_kernels(KernelTasks& tasks, Draft& draft);

  int level_;
  KernelChooser& chooser_;
  MemorySaver& saver_;
  CompileTimes& times_;
  bool spares_memory_;
  IrDump no_dump_;
};

}  // namespace tandem
