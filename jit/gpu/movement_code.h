#pragma once

#include "jit/gpu/launch.h"

namespace tandem::jit::gpu {

// `Rearrange`, `Gather`, `GatherGrad` and `KeepMask`.
bool is_movement(const Op& op);
Launches movement_launches(const Problem& problem, const Target& target);

}  // namespace tandem::jit::gpu
