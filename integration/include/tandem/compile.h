// Runs one function of tensors eagerly or as a static graph.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>

#include "tandem/memory.h"
#include "tandem/tensor.h"

namespace tandem {

struct CompileOptions {
  // Runs the function itself on every call, op by op.
  bool eager = false;
  // 0 runs the graph as traced, 1 adds local rewrites, 2 whole-graph passes, 3 JIT fusion.
  int opt_level = 2;
  // Times the convolution algorithms instead of trusting the heuristic.
  bool fast_run = false;
  // Uses only kernels that give the same bits on every run.
  bool deterministic = false;
  // The most scratch memory for one kernel. By default, whatever fits.
  std::optional<int64_t> workspace_limit;
  // Lets a GPU round the operands of f32 convolutions and matrix products to TF32.
  bool tf32 = false;
  // A folder for the graph after each pass, and for the generated MLIR.
  std::filesystem::path dump_ir;
  // Eager mode has no methods, and only holds to the budget. For that it traces the function once
  // for each list of input types.
  MemoryOptions memory;
};

using Function = std::function<Tensors(TensorSpan)>;

class StepRunner;

// Traces the function once for each list of input types, and from then on replays the graph.
// Tensors that the function captures, such as weights, are read on every call, and written if it
// assigns to them. Its other C++ state is frozen at the trace. No gradient flows into or out of a
// call, so take gradients inside. One thread at a time may call it.
class Compiled {
 public:
  explicit Compiled(Function function, const CompileOptions& options = {});

  Tensors operator()(const Tensors& inputs) const;

 private:
  std::shared_ptr<StepRunner> runner_;
};

}  // namespace tandem
