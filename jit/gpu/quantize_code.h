#pragma once

#include "jit/gpu/launch.h"

namespace tandem::jit::gpu {

int64_t quantize_workspace_bytes(const Problem& problem);
Launches quantize_launches(const Problem& problem, const Target& target);

}  // namespace tandem::jit::gpu
