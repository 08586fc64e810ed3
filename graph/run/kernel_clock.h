// Predicts a step's time without its memory: each kernel runs alone, on scratch operands.
#pragma once

#include <unordered_map>

#include "graph/run/executable.h"
#include "ops/defs/swap.h"

namespace tandem {

// The steps that share a clock share their kernels' timings, so noise hardly changes their order.
class KernelClock {
 public:
  // Takes the memory of one kernel's operands, and of all quantised values. It moves the step's
  // quantisers on, so the step should be a dry run's.
  double step_seconds(const Executable& step);

 private:
  // The memory of quantised values, which their readers must find as their writers left it.
  using Pools = std::map<ValueId, Buffer>;
  // In seconds a byte.
  struct CopyCost {
    double duration = 0;
    // What the kernels beside it lose, to its threads and its traffic.
    double toll = 0;
  };

  double kernel_seconds(const Executable& step, NodeId id, const Pools& pools);
  // Valid until the next call.
  std::function<void()> launch_on_scratch(const Executable& step, NodeId id, const Pools& pools);
  // The inputs, the outputs and the workspace.
  std::vector<void*> scratch_operands(const Executable& step, NodeId id, const Pools& pools);
  static CopyCost try_copies(const Swap& swap, Device device, const std::function<void()>& beside);

  std::unordered_map<std::string, double> known_;
  std::optional<Buffer> scratch_;
  std::map<Swap::Stage, CopyCost> copy_costs_;
};

}  // namespace tandem
