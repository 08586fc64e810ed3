// Each is within a few units in the last place, for any float, and gives the C library's
// infinities and NaNs.
#pragma once

#include <cstdint>

namespace tandem::simd {

enum class Transcendental : uint8_t { kExp, kLog, kTanh, kErf };

void map(Transcendental function, const float* from, float* to, int64_t count);

}  // namespace tandem::simd
