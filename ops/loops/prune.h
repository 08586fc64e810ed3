#pragma once

#include "ops/loops/program.h"

namespace tandem {

// Drops the instructions that no store or reduction needs.
void drop_unused_instructions(LoopProgram& program);
// Drops the loads that no instruction reads. Operands keep their numbers.
void drop_unused_loads(LoopProgram& program);

}  // namespace tandem
