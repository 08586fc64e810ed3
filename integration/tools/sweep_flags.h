// The own flags of `tandem sweep` and `tandem compile-sweep`.
#pragma once

#include "integration/harness/compile_sweep.h"
#include "integration/harness/sweep.h"
#include "integration/io/flag_table.h"

namespace tandem {

void add_sweep_flags(const FlagGroup& flags, SweepOptions& sweep);
void add_compile_sweep_flags(const FlagGroup& flags, CompileSweepOptions& sweep);

}  // namespace tandem
