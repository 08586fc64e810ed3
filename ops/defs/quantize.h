// Lossy storage for what the backward pass needs. A loop reads it back through a coded load.
//
// `Quantize` writes into the pool that it takes, so these ops rely on their place in the graph, and
// are added once no pass will move or drop a node.
#pragma once

#include "ops/core/op.h"

namespace tandem {

// Gives memory with nothing in it.
struct ReservePool {
  static constexpr std::string_view kName = "reserve_pool";
  int64_t bytes = 0;

  static void fields(auto& self, auto&& visit) { visit("bytes", self.bytes); }
  Types infer(TypeSpan) const { return {{DType::kU8, {bytes}}}; }
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

// Runs a program over [rows, columns]. What that stores to `kInnerOperand` is quantised, and its
// other stores are masks. Output 0 has the mean squared range of each quantised matrix.
struct Quantize {
  static constexpr std::string_view kName = "quantize";
  static constexpr int kPool = 0;
  // An i64 tensor of CodingControls.
  static constexpr int kControls = 1;

  LoopProgram program;
  // One for each inner store. They differ only in their places.
  std::vector<Coding> codings;
  // The number of the first one's controls. The others' follow.
  int first_control = 0;
  // Set if samples with wider ranges get more bits, up to this many.
  std::optional<int> most_bits;
  Types outputs;

  static void fields(auto& self, auto&& visit) {
    for (auto& coding : self.codings) visit("to", coding);
    visit("control", self.first_control);
    visit("most_bits", self.most_bits.value_or(0));
    visit("outputs", self.outputs);
    visit("program", self.program);
  }
  // Throws if an access would leave its tensor.
  Types infer(TypeSpan in) const;
  Cost cost(TypeSpan in, TypeSpan out) const;

  // The instructions whose values are quantised.
  std::vector<int> quantized_values() const;
  // Host memory.
  const CodingControls& controls_of(size_t matrix, const void* controls) const {
    return static_cast<const CodingControls*>(controls)[first_control + matrix];
  }
};

}  // namespace tandem
