// What the rest of Tandem needs of its own convolutions.
#pragma once

#include "ops/cpu/tiled_loop.h"
#include "ops/defs/contraction.h"
#include "ops/kernels/table.h"

namespace tandem {

// The kernels of `Contraction`, whose programs `compile` turns into code.
KernelFamily fused_convolution_family(std::string name, TileCompiler compile);

// Whether a prologue of that algorithm may store outputs, given a convolution that allows it.
bool has_storing_prologue(std::string_view algorithm);

// Whether the kernel of that input's gradient gains by summing the weight's too.
bool can_sum_weight_gradient(const Contraction& of_input);

// The op that prepares the weight of `fused`.
PackWeight weight_packing(const Contraction& fused);

}  // namespace tandem
