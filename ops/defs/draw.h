#pragma once

#include <optional>

#include "ops/codes/coding.h"
#include "ops/core/op.h"

namespace tandem {

// Random numbers in [0, 1) as f32, or with a rate the mask of the elements that dropout keeps. It
// takes the number of the draw as an i64 scalar, and is pure, so computing it again gives the same.
struct Draw {
  // Puts the draws far apart in the noise's sequence.
  static constexpr uint32_t kDrawStep = 0x9e3779b9U;

  TensorType type;
  std::optional<float> rate;
  uint32_t seed = 0;

  static void fields(auto& self, auto&& visit) {
    visit("type", self.type);
    if (self.rate) visit("rate", *self.rate);
    visit("seed", self.seed);
  }
  std::string_view name() const { return rate ? "keep_mask" : "uniform"; }
  Types infer(TypeSpan in) const {
    if (in[0] != TensorType(DType::kI64, {}))
      fail("{}: the draw is {}, but must be an i64 scalar", name(), in[0]);
    return {type.with(rate ? DType::kBool : DType::kF32)};
  }

  static uint32_t key(uint32_t seed, int64_t draw) {
    return seed + static_cast<uint32_t>(draw) * kDrawStep;
  }
  uint32_t key(int64_t draw) const { return key(seed, draw); }
  // `element` is a place in memory.
  static float noise(uint32_t key, int64_t element) {
    return rounding_noise(key + static_cast<uint32_t>(element));
  }
};

}  // namespace tandem
