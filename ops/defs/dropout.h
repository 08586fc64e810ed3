#pragma once

#include "ops/codes/coding.h"
#include "ops/core/op.h"

namespace tandem {

// Which elements dropout keeps. It takes the number of the draw as an i64 scalar, and is pure, so
// computing it again gives the same mask.
struct KeepMask {
  static constexpr std::string_view kName = "keep_mask";
  // Puts the draws far apart in the noise's sequence.
  static constexpr uint32_t kDrawStep = 0x9e3779b9U;
  TensorType type;
  float rate = 0;
  uint32_t seed = 0;

  static void fields(auto& self, auto&& visit) {
    visit("type", self.type);
    visit("rate", self.rate);
    visit("seed", self.seed);
  }
  Types infer(TypeSpan in) const {
    if (in[0] != TensorType(DType::kI64, {}))
      fail("{}: the draw is {}, but must be an i64 scalar", kName, in[0]);
    return {type.with(DType::kBool)};
  }

  // `element` is a place in memory.
  bool keeps(int64_t draw, int64_t element) const {
    const uint32_t key = seed + static_cast<uint32_t>(draw) * kDrawStep;
    return rounding_noise(key + static_cast<uint32_t>(element)) >= rate;
  }
};

}  // namespace tandem
