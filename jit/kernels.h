#pragma once

#include "ops/kernels/table.h"

namespace tandem::jit {

// Generated code is a CPU's first choice for `Fused` ops, and a GPU's last resort for most.
void add_kernels(KernelTable& table);

}  // namespace tandem::jit
