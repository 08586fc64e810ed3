#pragma once

#include <array>

#include "ops/cpu/simd/product.h"

namespace tandem::conv {

// Rows of memory, `step` bytes apart.
struct Region {
  const void* data = nullptr;
  int64_t bytes = 0;
  int64_t rows = 1;
  int64_t step = 0;
};

// Hides memory behind arithmetic: what a task will soon need is fetched by the matrix products
// that it runs before then. These are only hints, so what does not fit is dropped.
class Lookahead {
 public:
  // Forgets what was expected. What is expected from now on is shared among this many products.
  void restart(int64_t products);
  void expect(Region region);
  // Fetches the `urgent` runs of memory, and then this product's share of the rest.
  void multiply(simd::Product product, std::initializer_list<Region> urgent = {});

 private:
  static constexpr int64_t kMostPieces = 4096;

  // Urgent pieces go just before the first waiting one, so there is room before and after.
  std::array<const std::byte*, 2 * kMostPieces> pieces_;
  int64_t next_ = kMostPieces;
  int64_t end_ = kMostPieces;
  int64_t products_ = 1;
};

}  // namespace tandem::conv
