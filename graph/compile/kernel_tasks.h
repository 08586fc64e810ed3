// The kernels that a graph needs. Nodes with the same problem share one.
#pragma once

#include "graph/ir/ir_dump.h"
#include "graph/memory/plan.h"
#include "ops/tuning/chooser.h"

namespace tandem {

struct KernelTask {
  Problem problem;
  std::string layer;
  // The chooser's.
  std::string key;
  Candidate choice;
  PreparedKernel prepared;

  void choose(Candidate candidate);
};

// What fast-run timed for a kernel that has since taken in other work. Any other stays as it is.
std::vector<Problem> as_timed(const Problem& problem);

// Those that fast-run would time, one for each node.
std::vector<LayerProblem> tuned_problems(const Graph& graph);

struct KernelTasks {
  // `is_steady` has an entry for each value, or none.
  KernelTasks(const Graph& graph, const std::function<bool(const Node&)>& wants,
              const std::vector<bool>& is_steady, const KernelChooser& chooser);

  // Makes the generated kernels, or all the others.
  void make(bool generated);
  // For a dry run: each kernel is made only if something runs it.
  void defer();
  // For each node.
  std::vector<PreparedKernel> kernels() const;
  std::vector<int64_t> workspace_bytes() const;
  void dump(const Graph& graph, const MemoryPlan& plan, IrDump& dump) const;

  std::vector<KernelTask> distinct;
  // For each node. None for one that is left out, such as a view.
  std::vector<int> of_node;
};

}  // namespace tandem
