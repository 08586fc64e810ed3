// The interpreter's loops for scalars of any type. Those for f32 are its own.
#pragma once

#include "ops/loops/nest.h"

namespace tandem {

// Each operand is `count` scalars in a row. `operand_type` is that of the first.
void compute_lanes(const Instruction& instruction, DType operand_type, const void* a, const void* b,
                   const void* c, void* out, int64_t count);

// Converts `count` elements, which lie so many elements apart on each side.
void convert_lanes(const void* from, DType from_type, int64_t from_stride, void* to, DType to_type,
                   int64_t to_stride, int64_t count);

// For scalars of 64 bits.
void accumulate_lanes(const Accumulator& accumulator, const void* values, double* totals,
                      int64_t count);

}  // namespace tandem
