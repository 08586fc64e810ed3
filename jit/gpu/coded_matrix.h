#pragma once

#include "jit/gpu/builder.h"
#include "ops/codes/coding.h"

namespace tandem::jit::gpu {

// A quantised matrix, as a kernel sees it. A thread takes eight neighbouring columns, which are one
// byte of each plane.
class CodedMatrix {
 public:
  static constexpr int64_t kLanes = 8;

  // Not inside a loop or a condition.
  CodedMatrix(KernelBuilder& b, const Coding& coding, Expr pool);

  Expr decode(Expr element) const;
  // `key` is one i32 lane.
  void encode(Expr element, Expr values, Expr key) const;

  // `at` counts the groups.
  void store_bounds(Expr at, Expr low, Expr high) const;
  Expr range(Expr at) const;
  // Each is one i64 lane.
  Expr bits(Expr sample) const;
  void store_place(Expr sample, Expr offset, Expr bits) const;

 private:
  struct Spot {
    Expr minimum;
    Expr range;
    Expr bits;
    Expr top_code;
    // In the first plane.
    Expr byte;
  };
  Spot spot_of(Expr element) const;

  KernelBuilder& b_;
  Coding coding_;
  Expr pool_;
  Expr places_;
  Expr minima_;
  Expr ranges_;
};

// As `rounding_noise`, from i32 data.
Expr noise_of(Expr numbers);

}  // namespace tandem::jit::gpu
