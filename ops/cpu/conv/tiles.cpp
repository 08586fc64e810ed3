#include "ops/cpu/conv/tiles.h"

#include <bit>

namespace tandem::conv {
namespace {

using simd::Scheme;
using simd::TileTransform;

constexpr int64_t kStripFloats = 6 << 10;

// The planes that reach an output of the tile that starts at `first`.
uint32_t needed_planes(const Scheme& scheme, int64_t first, int64_t size) {
  uint32_t outputs = 0;
  for (int i = 0; i < scheme.outputs; ++i) {
    if (first + i >= 0 && first + i < size) outputs |= 1U << i;
  }
  uint32_t planes = 0;
  for (int i = 0; i < scheme.planes; ++i) {
    if ((scheme.reach.at(i) & outputs) != 0) planes |= 1U << i;
  }
  return planes;
}

uint32_t planes_of(const TileAxis& axis, int64_t tile) {
  return (tile == 0 ? axis.first_planes : ~0U) & (tile == axis.tiles - 1 ? axis.last_planes : ~0U);
}

const LoopProgram& program_for(const Job& job, TileTransform transform) {
  if (transform == TileTransform::kOutput) return *job.op.epilogue;
  return transform == TileTransform::kInput ? job.source_prologue() : job.op.prologues[0];
}

}  // namespace

TileAxis::TileAxis(const Job& job, const Scheme& scheme, int side) {
  const int64_t size = side == 0 ? job.target.height : job.target.width;
  const int64_t padding = job.geometry.options.padding[side];
  // What moves the tiles by the least distance that keeps their phase.
  const int64_t units = std::min(scheme.outputs, scheme.input_step);
  const int64_t unit_outputs = scheme.outputs / units;
  const int64_t unit_inputs = scheme.input_step / units;

  if (scheme.kind == Scheme::Kind::kStrideTwoTransposed) {
    first_input = (padding + 1) / 2 - 1;
    first_output = 2 * first_input + 1 - padding;
  } else {
    first_input = job.is_grad_input() ? padding - 2 : -padding;
    first_output = 0;
  }
  tiles = ceil_div(size - first_output, scheme.outputs);
  // With room to spare, both ends overhang.
  if (first_output + tiles * scheme.outputs - size >= 2 * unit_outputs) {
    first_output -= unit_outputs;
    first_input -= unit_inputs;
  }
  first_planes = needed_planes(scheme, first_output, size);
  last_planes = needed_planes(scheme, first_output + (tiles - 1) * scheme.outputs, size);
}

TileGrid::TileGrid(const Job& job, const Scheme& chosen)
    : scheme(&chosen),
      images(job.target.count),
      height(job, chosen, 0),
      width(job, chosen, 1),
      row_floats(std::max(job.source.chunks.width(), job.target.chunks.width())) {}

int64_t TileGrid::most_in_strip() const {
  const int64_t pixels =
      std::max(scheme->inputs * scheme->input_step, scheme->outputs * scheme->outputs);
  return std::max<int64_t>(kStripFloats / (pixels * row_floats), 2);
}

PlaneLayout::PlaneLayout(const TileGrid& grid, int64_t most_tiles)
    : grid_(grid), most_tiles_(most_tiles) {
  const Scheme& scheme = *grid.scheme;
  const auto sharing = [&](int filter_plane) {
    return std::count(scheme.filter_plane.begin(), scheme.filter_plane.begin() + scheme.planes,
                      filter_plane);
  };
  int64_t rows = 0;
  for (int group = 0; group < grid_.groups(); ++group) {
    rows_per_tile_.at(group) = static_cast<int32_t>(sharing(group / scheme.filter_planes) *
                                                    sharing(group % scheme.filter_planes));
    const int64_t most = most_tiles * rows_per_tile_.at(group);
    starts_.at(group) = static_cast<int32_t>(rows * grid.row_floats);
    most_rows_ = std::max(most_rows_, most);
    // Odd distances keep a tile's planes out of one another's sets in the cache.
    rows += most | 1;
  }
  spare_ = static_cast<int32_t>(rows * grid.row_floats);
  chunk_floats_ = ((rows + 1) * grid.row_floats + shift()) | grid.row_floats;
}

PlaneLayout::Counts PlaneLayout::place(Range block, bool is_first_of_task, int32_t* places) const {
  const auto needs_all = [&](const TileAxis& axis) {
    return std::popcount(axis.first_planes & axis.last_planes) == grid_.scheme->planes;
  };
  if (!needs_all(grid_.height) || !needs_all(grid_.width)) return fill(block, places);
  // Then all tiles are alike, and one table serves every block.
  if (is_first_of_task) fill({0, most_tiles_}, places);
  Counts rows = rows_per_tile_;
  for (int32_t& count : rows) count *= static_cast<int32_t>(block.size());
  return rows;
}

PlaneLayout::Counts PlaneLayout::fill(Range block, int32_t* places) const {
  const Scheme& scheme = *grid_.scheme;
  const auto row_floats = static_cast<int32_t>(grid_.row_floats);
  Counts next = starts_;
  grid_.for_each_strip(block, [&](const TileGrid::Strip& strip) {
    const uint32_t down = planes_of(grid_.height, strip.row);
    for (int64_t column = strip.columns.begin; column < strip.columns.end; ++column) {
      const uint32_t across = planes_of(grid_.width, column);
      for (int i = 0; i < scheme.planes; ++i) {
        const uint32_t needed = (down >> i & 1) != 0 ? across : 0;
        int32_t* groups = &next[scheme.filter_plane[i] * scheme.filter_planes];
        for (int j = 0; j < scheme.planes; ++j) {
          int32_t& place = groups[scheme.filter_plane[j]];
          *places++ = (needed >> j & 1) != 0 ? std::exchange(place, place + row_floats) : spare_;
        }
      }
    }
  });
  for (int group = 0; group < grid_.groups(); ++group) {
    next[group] = (next[group] - starts_[group]) / row_floats;
  }
  return next;
}

int64_t TileMover::strip_floats(const TileGrid& grid) {
  const int64_t side = std::max(grid.scheme->inputs, grid.scheme->outputs);
  return side * (side * grid.most_in_strip() + 1) * grid.row_floats;
}

TileMover::TileMover(const Job& job, const TileGrid& grid, TileTransform transform)
    : grid_(grid),
      transform_(transform),
      size_(transform == TileTransform::kInput ? grid.scheme->inputs : grid.scheme->outputs),
      step_(transform == TileTransform::kInput ? grid.scheme->input_step : grid.scheme->outputs),
      lines_(transform == TileTransform::kInput ? job.source : job.target,
             program_for(job, transform),
             {.row_step = grid.row_floats,
              .bias = transform == TileTransform::kOutput ? job.bias() : std::nullopt},
             job.compile) {}

LineLoop::Run TileMover::run_of(const TileGrid::Strip& strip) const {
  const auto first = [&](const TileAxis& axis, int64_t tile) {
    return (transform_ == TileTransform::kInput ? axis.first_input : axis.first_output) +
           tile * step_;
  };
  return {strip.image, first(grid_.height, strip.row), first(grid_.width, strip.columns.begin),
          (strip.columns.size() - 1) * step_ + size_};
}

void TileMover::move(const KernelArgs& args, const TileBlock& block, Range channels, float* planes,
                     double* totals) const {
  grid_.for_each_strip(block.tiles, [&](const TileGrid::Strip& strip) {
    LineLoop::Run line = run_of(strip);
    const simd::TileRun run{strip.columns.size(),
                            channels.size(),
                            block.strip,
                            (line.pixels | 1) * grid_.row_floats,
                            grid_.row_floats,
                            planes,
                            block.places + strip.tile * grid_.planes()};
    const bool writes = transform_ == TileTransform::kOutput;
    if (writes) simd::transform_tiles(*grid_.scheme, transform_, run);
    for (int64_t i = 0; i < size_; ++i, ++line.line) {
      float* pixels = block.strip + i * run.line_step;
      if (writes) {
        lines_.write(args, line, channels, pixels, totals);
      } else {
        lines_.read(args, line, channels, pixels);
      }
    }
    if (!writes) simd::transform_tiles(*grid_.scheme, transform_, run);
  });
}

void TileMover::expect(const KernelArgs& args, Range tiles, Range channels,
                       Lookahead& lookahead) const {
  // The lines under several rows of tiles are one run of memory, of which little is wasted.
  if (const int64_t across = grid_.width.tiles; tiles.size() >= 3 * across) {
    const auto first_line = [&](int64_t row) {
      return run_of({row / grid_.height.tiles, row % grid_.height.tiles});
    };
    LineLoop::Run last = first_line((tiles.end - 1) / across);
    last.line += size_ - 1;
    lines_.expect_lines(args, first_line(tiles.begin / across), last, channels, lookahead);
    return;
  }
  grid_.for_each_strip(tiles, [&](const TileGrid::Strip& strip) {
    LineLoop::Run line = run_of(strip);
    // The lines that overlap the row of tiles above came with that.
    const int64_t known = strip.row > 0 && strip.tile >= grid_.width.tiles ? size_ - step_ : 0;
    line.line += known;
    for (int64_t i = known; i < size_; ++i, ++line.line) {
      lines_.expect(args, line, channels, lookahead);
    }
  });
}

}  // namespace tandem::conv
