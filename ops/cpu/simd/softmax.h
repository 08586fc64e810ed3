// One row of attention's scores.
#pragma once

#include <cstdint>

namespace tandem::simd {

// Each row has room for `count` rounded up to 16, which they may overwrite.
//
// Replaces the scores by softmax(scale * scores + mask). The mask may be null.
void softmax(float* scores, int64_t count, float scale, const float* mask, bool zeroes_blind);
// Replaces the gradients of a softmax's results by those of its scores.
void softmax_gradient(float* gradients, const float* results, int64_t count, float scale);

}  // namespace tandem::simd
