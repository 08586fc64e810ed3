#include "ops/kernels/swap.h"

#include "ops/defs/swap.h"

namespace tandem {
namespace {

class SwapKernel final : public Kernel {
 public:
  // Taking the slot now finds a full disk before the first step.
  explicit SwapKernel(Swap op) : op_(std::move(op)) { op_.space->slot(op_.slot, op_.type.bytes()); }

  void run(const KernelArgs& args) override {
    const int64_t bytes = op_.type.bytes();
    const std::shared_ptr<SwapSlot> slot = op_.space->slot(op_.slot, bytes);
    if (op_.stage == Swap::Stage::kOut) return slot->start_out(args.stream, args.inputs[0], bytes);
    if (op_.stage == Swap::Stage::kIn) return slot->start_in(args.stream, args.outputs[0], bytes);
    slot->wait(args.stream);
  }

 private:
  Swap op_;
};

}  // namespace

void add_swap_kernels(KernelTable& table, DeviceKind kind) {
  table.add({"swap", kind, is_one_of<Swap>, [](const Problem& problem, const Offer& offer) {
               offer({.make = [op = problem.op] {
                 return std::make_unique<SwapKernel>(op.get<Swap>());
               }});
             }});
}

}  // namespace tandem
