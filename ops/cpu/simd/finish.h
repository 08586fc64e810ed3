// The commonest epilogues, such as a bias, a residual sum and a ReLU, as steps that a kernel takes
// while its sums are still in registers.
#pragma once

#include <array>
#include <cstdint>

namespace tandem::simd {

struct Finish {
  // A row has a value for each channel, and an image one for each sum.
  enum class Action : uint8_t {
    kAddRow,
    kSubtractRow,
    kMultiplyByRow,
    kAddImage,
    kRoundToBF16,
    kRaiseToBound,
    kLowerToBound,
  };
  // Only a row may be f32 that is rounded as it is read.
  enum class Elements : uint8_t { kF32, kBF16, kF32AsBF16 };
  struct Step {
    Action action;
    Elements elements = Elements::kF32;
    float bound = 0;
    const void* operand = nullptr;
  };
  static constexpr int kMostSteps = 12;
  // Of the channels: AVX2 has no cheap way to store a part of a vector.
  static constexpr int64_t kMultiple = 8;

  std::array<Step, kMostSteps> steps;
  int count = 0;
  void* target = nullptr;
  // Any use of bf16 needs a CPU that `rounds_in_registers`.
  Elements target_elements = Elements::kF32;
  // The elements from one pixel of an image to the next.
  int64_t pixel_step = 0;
};

// Where the first of a kernel's sums belongs.
struct Destination {
  const Finish* finish = nullptr;
  int64_t pixel = 0;
  int64_t channel = 0;
};

}  // namespace tandem::simd
