#include "graph/split/shares.h"

#include <algorithm>

namespace tandem {
namespace {

std::vector<FilterShare> share_filters(const TensorType& weight, int64_t groups, int64_t parts) {
  const int64_t filters = weight.dim(0) / groups;
  const int64_t channels = weight.dim(1);
  std::vector<FilterShare> shares;
  for (const AxisRun& run : even_runs(groups, parts)) {
    for (const AxisRun& part :
         even_runs(run.size * filters, std::max<int64_t>(parts / groups, 1))) {
      shares.push_back({{run.start * filters + part.start, part.size},
                        {run.start * channels, run.size * channels},
                        run.size});
    }
  }
  return shares;
}

}  // namespace

std::vector<AxisRun> even_runs(int64_t size, int64_t parts) {
  parts = std::min(parts, size);
  std::vector<AxisRun> runs;
  for (int64_t part = 0, start = 0; part < parts; ++part, start += runs.back().size) {
    runs.push_back({start, size / parts + (part < size % parts ? 1 : 0)});
  }
  return runs;
}

ConvShares::ConvShares(const ConvGeometry& conv, const UnitGrid& grid)
    : filters(share_filters(conv.weight, conv.options.groups, grid.channels)) {
  Size2d read{};
  Size2d distinct{};
  for (const int side : {0, 1}) {
    const int64_t stride = conv.options.stride[side];
    const int64_t reach = (conv.weight.dim(2 + side) - 1) * conv.options.dilation[side] + 1;
    const auto inside = [&](int64_t place) {
      return std::clamp<int64_t>(place, 0, conv.input.dim(2 + side));
    };
    periods[side] = ceil_div(reach, stride);
    int64_t covered_to = 0;
    for (const AxisRun& run :
         even_runs(conv.output.dim(2 + side), side == 0 ? grid.rows : grid.columns)) {
      const AxisRun inputs{run.start * stride - conv.options.padding[side],
                           (run.size - 1) * stride + reach};
      const int64_t begin = inside(inputs.start);
      const int64_t end = inside(inputs.start + inputs.size);
      sides[side].push_back({run, inputs, end - begin});
      read[side] += end - begin;
      distinct[side] += end - std::max(begin, std::exchange(covered_to, end));
    }
  }
  halo_pixels = read[0] * read[1] - distinct[0] * distinct[1];
}

}  // namespace tandem
