// Copies out of a device's memory and back, beside other work. Unlike other ops these rely on their
// place in the graph, so they are added once no pass will move or drop a node. Each gives a token
// of one byte if it has nothing else to give.
#pragma once

#include "ops/core/op.h"
#include "runtime/swap/space.h"

namespace tandem {

struct Swap {
  enum class Stage : uint8_t {
    kOut,
    // Takes nothing, and gives the tensor, which must not be read before its wait.
    kIn,
    // Takes the tensor that is being copied, and so keeps its memory until the copy is done.
    kWait,
  };
  Stage stage = Stage::kOut;
  std::shared_ptr<SwapSpace> space;
  int slot = 0;
  TensorType type;

  static void fields(auto& self, auto&& visit) {
    visit("slot", self.slot);
    visit("of", self.type);
  }
  std::string_view name() const {
    return std::array{"swap_out", "swap_in", "swap_wait"}.at(static_cast<size_t>(stage));
  }
  Types infer(TypeSpan) const { return {stage == Stage::kIn ? type : TensorType(DType::kU8, {})}; }
  Cost cost(TypeSpan, TypeSpan) const { return {}; }
};

}  // namespace tandem
