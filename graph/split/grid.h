// Compute units that share each convolution and matrix product, and what each gets to do.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tandem {

// For a matrix product, `channels` split its columns, and `rows` x `columns` its rows.
struct UnitGrid {
  static constexpr int64_t kMostUnits = 4096;
  int64_t channels = 1;
  int64_t rows = 1;
  int64_t columns = 1;

  int64_t units() const { return channels * rows * columns; }
  bool operator==(const UnitGrid&) const = default;
};
// Such as "6,6,6".
std::string format_as(const UnitGrid& grid);

// Every grid of that many units with no fewer rows than columns.
std::vector<UnitGrid> grids_of(int64_t units);

// Summed over a step's split ops.
struct SplitLoad {
  struct Unit {
    int64_t flops = 0;
    // Of its operands and results.
    int64_t bytes = 0;
  };

  // The one with the most FLOPs, and then the most bytes.
  Unit busiest() const;
  // How far the busiest unit's FLOPs exceed the mean, as a share of that.
  double imbalance() const;
  double halo_overhead() const;

  std::vector<Unit> units;
  int64_t ops = 0;
  // The convolutions' input, and how much of it is read again by a unit of other rows or columns.
  int64_t image_bytes = 0;
  int64_t halo_bytes = 0;
};

}  // namespace tandem
