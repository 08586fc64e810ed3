// The matrix product at the heart of Tandem's own kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "ops/cpu/simd/finish.h"

namespace tandem::simd {

// Rows of b and c are padded to a multiple of this, which suits every instruction set.
inline constexpr int64_t kLanes = 16;
// What one address in `Product::ahead` stands for.
inline constexpr int64_t kPieceBytes = 256;

// A run of the shared dimension, by where it starts in a and in b.
struct Segment {
  int32_t a;
  int32_t b;
  int32_t depth;
};

// c = a b, or c += a b. All distances are in floats.
struct Product {
  int64_t rows;
  int64_t columns;
  std::span<const Segment> segments;

  const float* a;
  // Where each row of a starts. If null, they are `a_step` apart.
  const int32_t* a_rows = nullptr;
  int64_t a_step = 0;
  // Then its rows are neighbours, and `a_step` is a step in depth.
  bool is_transposed = false;

  const float* b;
  int64_t b_step;

  float* c;
  // Where each row of c starts. If null, they are `c_step` apart.
  const int32_t* c_rows = nullptr;
  int64_t c_step = 0;
  bool accumulates = false;
  // Each float of a and b stands for two steps in depth: see pairs.h.
  bool is_paired = false;
  // With a finish, the sums go there and not to c. Then a is not transposed, and c has no `c_rows`.
  Destination destination;

  // Memory to bring into the second-level cache, at an even pace, while the arithmetic runs.
  std::span<const std::byte* const> ahead;
};

// Returns how many pieces of `ahead` it had the time to fetch.
int64_t multiply(const Product& product);

// The floats in a vector of the instruction set in use, and the set's name.
int64_t vector_lanes();
std::string instruction_set();
// Call it only while no kernel exists.
void rule_out_avx512();

}  // namespace tandem::simd
