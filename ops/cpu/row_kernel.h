#pragma once

#include "ops/cpu/tiled_loop.h"
#include "ops/kernels/table.h"

namespace tandem {

// For `RowProgram`, with code that expects its operands in cache.
KernelFamily row_program_family(std::string name, TileCompiler compile);

}  // namespace tandem
