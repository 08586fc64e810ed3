// Spends a budget of bits so that the sum of sensitivity / (2^bits - 1)^2 is least.
#pragma once

#include <optional>
#include <span>
#include <vector>

#include "ops/codes/coding.h"

namespace tandem {

// Samples that are alike: one for a sample alone, or all those of a layer.
struct BitClaim {
  // Of each sample.
  double sensitivity = 0;
  int64_t samples = 1;
  int64_t plane_bytes = 1;
};

// How much going from `bits` to one more takes off the error, for a sensitivity of 1.
double gain_of_next_bit(int bits);

// The planes of each claim. Each sample has at least one, for which `bytes` must suffice.
std::vector<int64_t> allocate_planes(std::span<const BitClaim> claims, int64_t bytes,
                                     int most_bits);

// Shares the matrix's planes among its samples, and writes their places into the header, which has
// the ranges already. With no `most_bits` they share evenly. Returns the mean squared range.
// `energies` has the sum of the squared ranges for each row of groups.
float place_samples(const Coding& coding, const CodingControls& controls,
                    std::span<const double> energies, std::optional<int> most_bits,
                    std::byte* pool);

}  // namespace tandem
