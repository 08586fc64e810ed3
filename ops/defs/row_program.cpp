#include "ops/defs/row_program.h"

#include <algorithm>

namespace tandem {

Types RowProgram::infer(TypeSpan in) const {
  Types all(in.begin(), in.end());
  for (const Types* types : {&outputs, &temporaries})
    all.insert(all.end(), types->begin(), types->end());
  for (const LoopProgram& stage : stages) stage.check_operands(kName, all, all);
  return outputs;
}

Cost RowProgram::cost(TypeSpan, TypeSpan) const {
  Cost total;
  for (const LoopProgram& stage : stages) total.flops += stage.points() * stage.arithmetic();
  return total;
}

bool RowProgram::can_overwrite(int input, int output) const {
  const Access* written = nullptr;
  std::vector<const Access*> reads;
  for (const LoopProgram& stage : stages) {
    for (const Access& load : stage.loads) {
      if (load.operand != input) continue;
      if (written != nullptr) return false;
      reads.push_back(&load);
    }
    for (const Store& store : stage.stores) {
      if (store.access.operand == output) written = &store.access;
    }
  }
  return written != nullptr && std::ranges::all_of(reads, [&](const Access* read) {
           return read->strides == written->strides &&
                  size_of(read->dtype) == size_of(written->dtype);
         });
}

}  // namespace tandem
