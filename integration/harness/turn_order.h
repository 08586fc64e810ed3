#pragma once

#include <algorithm>
#include <numeric>
#include <random>
#include <vector>

namespace tandem {

// A random order, and then its reverse: a steady drift cancels over the two, and no rhythm in the
// machine can keep step with one side.
class TurnOrder {
 public:
  explicit TurnOrder(uint32_t seed = std::random_device()()) : random_(seed) {}

  // Each of the sides, once.
  const std::vector<size_t>& next_lap(size_t sides) {
    owes_reverse_ = !owes_reverse_ || lap_.size() != sides;
    if (owes_reverse_) {
      lap_.resize(sides);
      std::iota(lap_.begin(), lap_.end(), 0);
      std::ranges::shuffle(lap_, random_);
    } else {
      std::ranges::reverse(lap_);
    }
    return lap_;
  }

 private:
  std::mt19937 random_;
  std::vector<size_t> lap_;
  bool owes_reverse_ = false;
};

}  // namespace tandem
