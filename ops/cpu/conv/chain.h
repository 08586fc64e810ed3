#pragma once

#include "ops/cpu/tiled_loop.h"
#include "ops/defs/chain.h"

namespace tandem::conv {

// Whether the threads can share the chain's bands with little more arithmetic than its links take.
bool suits_bands(const Chain& chain, int threads);

Candidate chain_candidate(const Chain& chain, int threads, const TileCompiler& compile);

}  // namespace tandem::conv
