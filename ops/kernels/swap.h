#pragma once

#include "ops/kernels/table.h"

namespace tandem {

void add_swap_kernels(KernelTable& table, DeviceKind kind);

}  // namespace tandem
