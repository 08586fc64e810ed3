#include "graph/split/grid.h"

#include <fmt/format.h>

#include <algorithm>

namespace tandem {

std::string format_as(const UnitGrid& grid) {
  return fmt::format("{},{},{}", grid.channels, grid.rows, grid.columns);
}

std::vector<UnitGrid> grids_of(int64_t units) {
  std::vector<UnitGrid> grids;
  for (int64_t channels = 1; channels <= units; ++channels) {
    for (int64_t columns = 1; channels * columns * columns <= units; ++columns) {
      if (units % (channels * columns) == 0)
        grids.push_back({channels, units / channels / columns, columns});
    }
  }
  return grids;
}

SplitLoad::Unit SplitLoad::busiest() const {
  if (units.empty()) return {};
  return std::ranges::max(units, {},
                          [](const Unit& unit) { return std::pair(unit.flops, unit.bytes); });
}

double SplitLoad::imbalance() const {
  double total = 0;
  for (const Unit& unit : units) total += static_cast<double>(unit.flops);
  return total > 0
             ? static_cast<double>(busiest().flops) * static_cast<double>(units.size()) / total - 1
             : 0;
}

double SplitLoad::halo_overhead() const {
  return image_bytes > 0 ? static_cast<double>(halo_bytes) / static_cast<double>(image_bytes) : 0;
}

}  // namespace tandem
