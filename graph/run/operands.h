// Finds the memory outside the arena for one call of a graph.
#pragma once

#include "graph/memory/plan.h"
#include "runtime/buffer.h"

namespace tandem {

// The frame, then the graph's inputs, captures and outputs. Null where a call has none yet, or
// needs it no longer.
using Operands = std::vector<std::shared_ptr<Buffer>>;

size_t count_operands(const Graph& graph);
// For a place outside the arena.
size_t operand_at(const Graph& graph, const Place& place);

// What some of a graph's nodes, from `first_node` up to `end_node`, have to do with its operands.
struct Share {
  Share(const Graph& graph, const MemoryPlan& plan, bool is_second_half);

  bool is_second_half;
  NodeId first_node = 0;
  NodeId end_node = 0;
  size_t first_input = 0;
  size_t first_output = 0;
  size_t end_output = 0;
  // For each operand.
  std::vector<bool> is_used;
  std::vector<bool> is_written;
};

// Fills in the operands for one share of a call, and afterwards gives its results.
class OperandBinder {
 public:
  // `spare` has an entry for each output: a buffer to use again if nothing else holds it.
  OperandBinder(const Graph& graph, const MemoryPlan& plan, const Share& share, Operands& operands,
                std::vector<std::shared_ptr<Buffer>>& spare)
      : graph_(graph), plan_(plan), share_(share), operands_(operands), spare_(spare) {}

  void bind(TensorSpan inputs, TensorSpan destinations);
  // Once the kernels are queued.
  Tensors finish();

 private:
  std::shared_ptr<Buffer>& at(Place::Area area, size_t index);
  // Null if the output cannot have that memory.
  std::shared_ptr<Buffer> memory_of_destination(size_t output, const Tensor& destination);
  std::shared_ptr<Buffer> memory_of_donor(size_t output, TensorSpan inputs);
  std::shared_ptr<Buffer> own_memory(size_t output);

  const Graph& graph_;
  const MemoryPlan& plan_;
  const Share& share_;
  Operands& operands_;
  std::vector<std::shared_ptr<Buffer>>& spare_;
  // For each of the share's outputs: defined if it is computed into its destination.
  Tensors results_;
};

}  // namespace tandem
