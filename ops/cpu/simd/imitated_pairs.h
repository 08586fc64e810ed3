// The instructions for pairs in plain arithmetic. It is slow, and lets the kernels that pair be
// tested on a CPU that lacks them.
#pragma once

#include "ops/cpu/simd/blocks.h"
#include "ops/cpu/simd/product.h"

namespace tandem::simd::imitated {

// Set it only while no kernel exists.
inline bool is_on = false;

void pair_columns(const Move& move);
void pair_rows(const Move& move);
void multiply(const Product& product);

}  // namespace tandem::simd::imitated
