#include "ops/defs/fused.h"

#include <algorithm>

namespace tandem {

Types Fused::infer(TypeSpan in) const {
  program.check_operands(kName, in, outputs);
  return outputs;
}

Cost Fused::cost(TypeSpan, TypeSpan) const {
  return {.flops = program.points() * program.arithmetic()};
}

int Fused::input_count() const {
  int count = 0;
  for (const Access& load : program.loads) count = std::max(count, load.operand + 1);
  return count;
}

Types FusedBatch::infer(TypeSpan in) const {
  Types outputs;
  for_each_member([&](const Fused& member, size_t input, int) {
    const TypeSpan rest = in.subspan(std::min(input, in.size()));
    std::ranges::move(member.infer(rest), std::back_inserter(outputs));
  });
  return outputs;
}

Cost FusedBatch::cost(TypeSpan, TypeSpan) const {
  Cost total;
  for (const Fused& member : members) total.flops += member.cost({}, {}).flops;
  return total;
}

bool FusedBatch::can_overwrite(int input, int output) const {
  bool can = false;
  for_each_member([&](const Fused& member, int first_input, int first_output) {
    if (input < first_input || input >= first_input + member.input_count()) return;
    can = member.program.can_overwrite(input - first_input, output - first_output);
  });
  return can;
}

}  // namespace tandem
