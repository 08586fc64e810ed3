#pragma once

#include "graph/ir_dump.h"
#include "graph/saving/quantize.h"
#include "graph/saving/search.h"
#include "runtime/swap/space.h"

namespace tandem {

// Applies the methods that its options allow. The steps of one function share it, and so its swap
// space.
class MemorySaver {
 public:
  // Throws InputError for options that make no sense.
  explicit MemorySaver(MemoryOptions options = {});

  const MemoryOptions& options() const { return options_; }
  const std::vector<Method>& methods() const { return methods_; }
  Efforts in_full() const;

  // Takes a scheduled graph, and leaves it ready for `insert_copies`.
  QuantizedGraph apply(Graph graph, const Efforts& efforts, bool reuses_inputs, IrDump& dump);
  // A budget alone does without swapping, and warns, if the default folder will not do.
  void drop_swap_if_unusable(Device device);
  // Throws InputError if the folder will not do.
  const std::shared_ptr<SwapSpace>& swap_space(Device device);
  void set_swap_space(Device device, std::shared_ptr<SwapSpace> space) {
    spaces_[device.name()] = std::move(space);
  }

 private:
  MemoryOptions options_;
  std::vector<Method> methods_;
  std::map<std::string, std::shared_ptr<SwapSpace>> spaces_;
};

}  // namespace tandem
