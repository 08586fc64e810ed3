#pragma once

#include <optional>

#include "graph/ir/replayer.h"
#include "graph/memory/arena.h"
#include "graph/memory/plan.h"
#include "graph/saving/bit_ledger.h"
#include "ops/kernels/kernel.h"

namespace tandem {

Problem problem_of(const Graph& graph, const Node& node);

// Replays a graph as a flat list of launches, and on a GPU as one CUDA graph. Once it has run, it
// allocates no tensor memory, as long as the caller lets go of each call's outputs and shares no
// updated tensor's buffer.
class Executable {
 public:
  // `kernels` has an entry for each node, which is empty for a view.
  Executable(Graph graph, std::vector<PreparedKernel> kernels, MemoryPlan plan);

  // Runs it before a call, if its captures may have changed since it last ran.
  void set_prelude(Executable prelude);

  // It steers the graph's quantisers before each call. Null if there are none.
  void set_ledger(std::shared_ptr<BitLedger> ledger) { ledger_ = std::move(ledger); }
  BitLedger* ledger() const { return ledger_.get(); }

  // The inputs have the graph's types.
  Tensors run(TensorSpan inputs);

  const Graph& graph() const { return graph_; }
  const MemoryPlan& plan() const { return plan_; }
  const std::vector<PreparedKernel>& kernels() const { return kernels_; }
  int64_t launches() const { return std::ssize(launches_); }

 private:
  struct KernelLaunch {
    NodeId node;
    // In `pointers_`, the inputs start here and the outputs follow them.
    size_t first_pointer;
  };

  std::vector<Replayer::Operand> operands() const;
  void refresh_prelude();
  void bind(TensorSpan inputs);
  void launch_all(Stream& stream, Replayer::Addresses bases);
  void notify(Observer& observer, NodeId id, const KernelArgs& args) const;

  Graph graph_;
  std::vector<PreparedKernel> kernels_;
  MemoryPlan plan_;
  std::shared_ptr<Arena> arena_;
  std::vector<KernelLaunch> launches_;
  std::vector<Place> places_;
  // Of the arena, the inputs, the captures and the outputs.
  std::vector<std::byte*> bases_;
  std::vector<void*> pointers_;
  std::vector<std::shared_ptr<Buffer>> inputs_;
  std::vector<std::shared_ptr<Buffer>> outputs_;
  std::optional<Replayer> replayer_;
  std::shared_ptr<BitLedger> ledger_;
  std::unique_ptr<Executable> prelude_;
  // What the prelude last ran on: its captures' buffers, and the count of updates in place.
  std::vector<std::weak_ptr<Buffer>> prelude_buffers_;
  int64_t prelude_updates_ = -1;
  // Whether it writes over tensors that a prelude may have read.
  bool updates_ = false;
  // Made for the first observer.
  std::optional<std::vector<TensorLife>> lives_;
};

}  // namespace tandem
