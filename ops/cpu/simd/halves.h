// Moves small matrices of which one side, or both, is bf16.
#pragma once

#include "runtime/types.h"

namespace tandem::simd {

// A step is the elements from one row to the next.
template <class From, class To>
struct MixedMove {
  const From* from;
  int64_t from_step;
  To* to;
  int64_t to_step;
  int64_t rows;
  int64_t columns;
};

void copy_halves(const MixedMove<BFloat16, BFloat16>& move);
void widen(const MixedMove<BFloat16, float>& move);
// `bias`, if not null, is a row of f32 or bf16 to add before the rounding.
void narrow(const MixedMove<float, BFloat16>& move, const void* bias, DType bias_dtype);
// Makes a pair, as pairs.h has them, of each element and the one `distance` after it. Only the
// first `partnered_rows` have those, and the rest get zeros. It fills whole vectors of `to`.
void interleave(const MixedMove<BFloat16, float>& move, int64_t distance, int64_t partnered_rows);

}  // namespace tandem::simd
