// Winograd's transforms for 3x3 filters, on vectors of channels.
//
// Along one axis, a tile's outputs are A' ((G filter) * (B' inputs)), where * multiplies plane by
// plane. A weight's gradient is G' ((A output gradients) * (B' inputs)).
#pragma once

#include <array>
#include <cstdint>

namespace tandem::simd {

// Along one axis: the values of a transformed filter, and of a transformed tile.
inline constexpr int kMostFilterPlanes = 6;
inline constexpr int kMostPlanes = 9;

// What a scheme does along one axis.
struct Scheme {
  enum class Kind : uint8_t { kLargeTiles, kSmallTiles, kStrideTwo, kStrideTwoTransposed };
  Kind kind;
  int inputs;
  // From one tile's first input to the next one's.
  int input_step;
  int outputs;
  int planes;
  int filter_planes;
  // For each plane: the value of the transformed filter that it is multiplied by, and a bit for
  // each output that it has a part in.
  std::array<uint8_t, kMostPlanes> filter_plane;
  std::array<uint8_t, kMostPlanes> reach;
};

// F(4, 3): 6 products for the direct algorithm's 12.
inline constexpr Scheme kLargeTiles{.kind = Scheme::Kind::kLargeTiles,
                                    .inputs = 6,
                                    .input_step = 4,
                                    .outputs = 4,
                                    .planes = 6,
                                    .filter_planes = 6,
                                    .filter_plane = {0, 1, 2, 3, 4, 5},
                                    .reach = {1, 15, 15, 15, 15, 8}};
// F(2, 3): 8 products for 12, with a filter of less than half the size.
inline constexpr Scheme kSmallTiles{.kind = Scheme::Kind::kSmallTiles,
                                    .inputs = 4,
                                    .input_step = 2,
                                    .outputs = 2,
                                    .planes = 4,
                                    .filter_planes = 4,
                                    .filter_plane = {0, 1, 2, 3},
                                    .reach = {1, 3, 3, 2}};
// The outer taps meet only every other input, so they are F(4, 2), and the middle tap is plain:
// 9 products for 12.
inline constexpr Scheme kStrideTwo{.kind = Scheme::Kind::kStrideTwo,
                                   .inputs = 9,
                                   .input_step = 8,
                                   .outputs = 4,
                                   .planes = 9,
                                   .filter_planes = 6,
                                   .filter_plane = {0, 1, 2, 3, 4, 5, 5, 5, 5},
                                   .reach = {1, 15, 15, 15, 8, 1, 2, 4, 8}};
// Its input's gradient. The middle tap makes the even outputs, and the outer taps the odd ones.
inline constexpr Scheme kStrideTwoTransposed{
    .kind = Scheme::Kind::kStrideTwoTransposed,
    .inputs = 5,
    .input_step = 4,
    .outputs = 8,
    .planes = 9,
    .filter_planes = 6,
    .filter_plane = {0, 1, 2, 3, 4, 5, 5, 5, 5},
    .reach = {0x02, 0xaa, 0xaa, 0xaa, 0x80, 0x01, 0x04, 0x10, 0x40}};

// Neighbouring tiles of an image, and their planes. All distances are in floats.
struct TileRun {
  int64_t tiles;
  int64_t channels;
  float* pixels;
  int64_t line_step;
  int64_t pixel_step;
  float* planes;
  // For each tile, where each of its planes starts.
  const int32_t* places;
};

enum class TileTransform : uint8_t {
  // B', from pixels to planes.
  kInput,
  // A', from planes to pixels.
  kOutput,
  // A, from pixels to planes.
  kOutputGradient,
};
void transform_tiles(const Scheme& scheme, TileTransform transform, const TileRun& run);

// Nine taps and their planes, each of `floats` values, which is a whole number of vectors.
struct FilterRun {
  int64_t floats;
  float* taps;
  int64_t tap_step;
  float* planes;
  int64_t plane_step;
};

// G, from taps to planes.
void transform_filter(const Scheme& scheme, const FilterRun& run);
// G', from planes to taps.
void transform_filter_gradient(const Scheme& scheme, const FilterRun& run);

}  // namespace tandem::simd
