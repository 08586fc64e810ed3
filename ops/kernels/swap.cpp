#include "ops/kernels/swap.h"

#include "ops/defs/swap.h"

namespace tandem {
namespace {

class SwapKernel final : public Kernel {
 public:
  explicit SwapKernel(const Swap& op)
      : stage_(op.stage), bytes_(op.type.bytes()), slot_(op.space->slot(op.slot, bytes_)) {}

  void run(const KernelArgs& args) override {
    if (stage_ == Swap::Stage::kOut) return slot_->start_out(args.stream, args.inputs[0], bytes_);
    if (stage_ == Swap::Stage::kIn) return slot_->start_in(args.stream, args.outputs[0], bytes_);
    slot_->wait(args.stream);
  }

 private:
  Swap::Stage stage_;
  int64_t bytes_;
  std::shared_ptr<SwapSlot> slot_;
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
