#include "ops/defs/traffic.h"

#include "ops/defs/contraction.h"
#include "ops/defs/fused.h"
#include "ops/defs/gather.h"
#include "ops/defs/quantize.h"
#include "ops/defs/rearrange.h"
#include "ops/defs/swap.h"

namespace tandem {

int64_t bytes_moved(const Op& op, TypeSpan in, TypeSpan out) {
  // A swap's copy runs beside the kernels.
  if (op.get_if<Swap>() != nullptr || op.get_if<ReservePool>() != nullptr) return 0;
  std::vector<int64_t> reads;
  for (const TensorType& type : in) reads.push_back(type.bytes());
  int64_t total = 0;
  const auto note = [&](const LoopProgram& program) {
    for (const Access& load : program.loads) {
      if (load.operand == kInnerOperand) continue;
      const int64_t most = load.coding ? 0 : program.points() * size_of(load.dtype);
      reads[load.operand] = std::min(reads[load.operand], most);
      if (load.coding) total += load.coding->usual_bytes;
    }
  };
  if (const auto* fused = op.get_if<Fused>()) note(fused->program);
  if (const auto* conv = op.get_if<Contraction>()) {
    std::ranges::for_each(conv->prologues, note);
    if (conv->epilogue) note(*conv->epilogue);
  }
  if (op.get_if<Gather>() != nullptr) reads[0] = std::min(reads[0], out[0].bytes());
  if (const auto* rearrange = op.get_if<Rearrange>()) {
    for (size_t i = 0; i < in.size(); ++i) {
      reads[i] = std::min(reads[i], rearrange->boxes[i].elements() * size_of(in[i].dtype()));
    }
  }
  if (const auto* quantize = op.get_if<Quantize>()) {
    reads[Quantize::kPool] = reads[Quantize::kControls] = 0;
    for (int64_t& bytes : reads) bytes *= 2;
    for (const Coding& coding : quantize->codings) total += coding.usual_bytes;
  }
  for (const int64_t bytes : reads) total += bytes;
  for (const TensorType& type : out) total += type.bytes();
  return total;
}

}  // namespace tandem
