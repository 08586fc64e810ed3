// For Winograd's algorithm: how tiles cover the target, and where their planes go.
#pragma once

#include "ops/cpu/conv/pixel_loop.h"
#include "ops/cpu/simd/winograd.h"

namespace tandem::conv {

// The tiles along the height or the width. Where they overhang the target, a plane that reaches
// only outputs outside it is left out. So 14 outputs, as 3 + 4 + 4 + 3, take 22 planes and not 24.
struct TileAxis {
  TileAxis(const Job& job, const simd::Scheme& scheme, int side);

  int64_t tiles;
  // Where tile 0 starts.
  int64_t first_output;
  int64_t first_input;
  // A bit for each plane that the first tile needs, and the last. The others need all.
  uint32_t first_planes;
  uint32_t last_planes;
};

struct TileGrid {
  // Neighbours in one row of tiles.
  struct Strip {
    int64_t image;
    int64_t row;
    Range columns;
    // The first one's number within its block.
    int64_t tile;
  };

  TileGrid(const Job& job, const simd::Scheme& chosen);

  int64_t tiles() const { return images * height.tiles * width.tiles; }
  int64_t planes() const { return int64_t{scheme->planes} * scheme->planes; }
  // Of the filter.
  int groups() const { return scheme->filter_planes * scheme->filter_planes; }
  // A strip of this many tiles stays in the first-level cache.
  int64_t most_in_strip() const;
  void for_each_strip(Range block, auto&& visit) const {
    const int64_t most = most_in_strip();
    const int64_t line = block.begin / width.tiles;
    Strip strip{line / height.tiles, line % height.tiles, {0, block.begin % width.tiles}, 0};
    for (; strip.tile < block.size(); strip.tile += strip.columns.size()) {
      if (strip.columns.end == width.tiles) {
        strip.columns.end = 0;
        if (++strip.row == height.tiles) strip = {strip.image + 1, 0, {}, strip.tile};
      }
      const int64_t begin = strip.columns.end;
      strip.columns = {begin,
                       std::min(width.tiles, begin + std::min(most, block.size() - strip.tile))};
      visit(strip);
    }
  }

  const simd::Scheme* scheme;
  int64_t images;
  TileAxis height;
  TileAxis width;
  // The floats in a row of scratch memory, for the source and the target alike.
  int64_t row_floats;
};

// The planes of a block of tiles, for one chunk of channels. They are rows of a matrix, in groups
// that are each multiplied by one plane of the filter.
class PlaneLayout {
 public:
  using Counts = std::array<int32_t, simd::kMostFilterPlanes * simd::kMostFilterPlanes>;

  PlaneLayout(const TileGrid& grid, int64_t most_tiles);

  int64_t group_offset(int group) const { return starts_[group]; }
  // With room to move every group up by `shift`, which is more than the largest.
  int64_t chunk_floats() const { return chunk_floats_; }
  int64_t shift() const { return (most_rows_ | 1) * grid_.row_floats; }

  // Gives each plane of each tile its place, and returns the rows in each group. The planes that
  // are left out all share a spare row. A task keeps `places` from one block to the next.
  Counts place(Range block, bool is_first_of_task, int32_t* places) const;

 private:
  Counts fill(Range block, int32_t* places) const;

  TileGrid grid_;
  int64_t most_tiles_;
  Counts starts_{};
  Counts rows_per_tile_{};
  int32_t spare_;
  int64_t most_rows_ = 0;
  int64_t chunk_floats_;
};

// A block of tiles in a thread's scratch memory.
struct TileBlock {
  Range tiles;
  const int32_t* places;
  // Room for the pixels of one strip.
  float* strip;
};

// Moves tiles between an image and their planes.
class TileMover {
 public:
  static int64_t strip_floats(const TileGrid& grid);

  // `transform` says which image it is, and so whether the program is a prologue or an epilogue.
  TileMover(const Job& job, const TileGrid& grid, simd::TileTransform transform);

  void move(const KernelArgs& args, const TileBlock& block, Range channels, float* planes,
            double* totals = nullptr) const;
  void expect(const KernelArgs& args, Range tiles, Range channels, Lookahead& lookahead) const;
  const PixelLoop& loop() const { return lines_.loop(); }

 private:
  // The first of the strip's lines.
  LineLoop::Run run_of(const TileGrid::Strip& strip) const;

  TileGrid grid_;
  simd::TileTransform transform_;
  int64_t size_;
  int64_t step_;
  LineLoop lines_;
};

}  // namespace tandem::conv
