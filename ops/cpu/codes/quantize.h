#pragma once

#include "ops/cpu/tiled_loop.h"
#include "ops/kernels/table.h"

namespace tandem {

// The CPU's kernels of `Quantize`, whose programs `compile` turns into code.
KernelFamily quantize_family(std::string name, TileCompiler compile);

}  // namespace tandem
