// A pair is two bf16 values in the place of one float, as `vdpbf16ps` multiplies them.
#pragma once

#include "ops/cpu/simd/blocks.h"

namespace tandem::simd {

// Whether the CPU has that instruction, and the functions below.
bool multiplies_pairs();
// Whether it has the instruction that rounds to bf16, which has no imitation.
bool rounds_in_registers();

// These round floats, and `rows` and `columns` are those of `from`. `to` may be `from`.
//
// Pairs each row's neighbours, for a left factor. It takes the columns in whole 32s.
void pair_columns(const Move& move);
// Pairs each even row with the next, or with zeros, for a right factor. It takes them in whole 16s.
void pair_rows(const Move& move);

}  // namespace tandem::simd
