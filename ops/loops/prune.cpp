#include "ops/loops/prune.h"

#include <utility>

namespace tandem {

void drop_unused_instructions(LoopProgram& program) {
  const std::vector<Instruction> body = std::exchange(program.body, {});
  std::vector<bool> used(body.size());
  for (const Store& store : program.stores) used[store.value] = true;
  for (const Reduction& reduction : program.reductions) used[reduction.value] = true;
  for (size_t id = body.size(); id-- > 0;) {
    for (int arg = 0; used[id] && arg < arity(body[id].fn); ++arg) used[body[id].args[arg]] = true;
  }

  std::vector<int> new_id(body.size());
  for (size_t id = 0; id < body.size(); ++id) {
    if (!used[id]) continue;
    new_id[id] = static_cast<int>(program.body.size());
    Instruction& kept = program.body.emplace_back(body[id]);
    for (int arg = 0; arg < arity(kept.fn); ++arg) kept.args[arg] = new_id[kept.args[arg]];
  }
  for (Store& store : program.stores) store.value = new_id[store.value];
  for (Reduction& reduction : program.reductions) reduction.value = new_id[reduction.value];
}

// A builder makes one instruction for each load.
void drop_unused_loads(LoopProgram& program) {
  const std::vector<Access> loads = std::exchange(program.loads, {});
  for (Instruction& instruction : program.body) {
    if (instruction.fn != ScalarFn::kLoad) continue;
    program.loads.push_back(loads[instruction.args[0]]);
    instruction.args[0] = static_cast<int>(program.loads.size()) - 1;
  }
}

}  // namespace tandem
