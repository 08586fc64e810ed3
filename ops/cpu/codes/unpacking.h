#pragma once

#include "ops/cpu/tiled_loop.h"

namespace tandem {

// Compiles a nest that may have coded loads. Those are unpacked a few kilobytes at a time, so their
// values never leave the first-level cache. No tile has more than `most_columns`.
TileFunction compile_with_unpacking(const std::shared_ptr<const LoopNest>& nest,
                                    int64_t most_columns, const TileCompiler& compile);

}  // namespace tandem
