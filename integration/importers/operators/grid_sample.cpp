// GridSample. Each output is a weighted sum of a few pixels, picked with all their channels.
#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/loss.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

constexpr float kCubicSlope = -0.75F;

// Both are [batch, outputs].
struct Tap {
  Tensor place;
  Tensor weight;
};

// The places are whole, but still floats, and may lie outside.
std::vector<Tap> taps_around(const Call& call, const Tensor& x) {
  const std::string_view mode =
      call.choice("mode", {"linear", "bilinear", "nearest", "cubic", "bicubic"});
  if (mode == "nearest") return {{round(x.detach()), scalar(1, x)}};
  const Tensor below = floor(x.detach());
  const Tensor share = x - below;
  if (mode.ends_with("linear")) return {{below, 1 - share}, {below + 1, share}};
  const auto near = [](const Tensor& d) {
    return (d * (kCubicSlope + 2) - (kCubicSlope + 3)) * d * d + 1;
  };
  const auto far = [](const Tensor& d) { return (((d - 5) * d + 8) * d - 4) * kCubicSlope; };
  return {{below - 1, far(share + 1)},
          {below, near(share)},
          {below + 1, near(1 - share)},
          {below + 2, far(2 - share)}};
}

// For coordinates from -1 to 1. The places are i64, and inside the axis.
std::vector<Tap> taps_along(const Call& call, const Tensor& coordinates, int64_t size) {
  const std::string_view padding = call.choice("padding_mode", {"zeros", "border", "reflection"});
  // How far the image's edge lies beyond the middle of its last pixel.
  const float margin = call.flag("align_corners") ? 0 : 0.5F;
  const float span = static_cast<float>(size - 1) + 2 * margin;
  std::vector<Tap> taps = taps_around(call, (coordinates + 1) * (span / 2) - margin);
  for (auto& [place, weight] : taps) {
    if (padding == "reflection" && size > 1) {
      const Tensor in_period = remainder(abs(place + margin), scalar(2 * span, place));
      place = minimum(in_period, 2 * span - in_period) - margin;
    }
    const Tensor inside = cast(clamp(place, 0, static_cast<float>(size - 1)), DType::kI64);
    if (padding == "zeros") weight = where(equal(inside, place), weight, scalar(0, weight));
    place = inside;
  }
  return taps;
}

Values grid_sample(const Call& call) {
  const Shape& x = call.input(0).shape();
  const Shape& grid = call.input(1).shape();
  const int rank = call.input(0).rank();
  if (rank < 3 || rank > 5 || grid.size() != x.size() || grid[0] != x[0] || grid.back() != rank - 2)
    fail("the grid {} does not suit {}", format_shape(grid), format_shape(x));
  const Tensor points = reshape(call.wide_operand(1), {x[0], -1, rank - 2});
  std::vector<Tap> corners{{counter(call, 2, 0, x[0]), {}}};
  for (int axis = 2; axis < rank; ++axis) {
    const std::vector<Tap> taps =
        taps_along(call, reshape(slice(points, 2, {rank - 1 - axis, 1}), {x[0], -1}), x[axis]);
    for (const auto& [place, weight] : std::exchange(corners, {})) {
      const Tensor row = place * scalar_like(x[axis], place);
      for (const Tap& tap : taps)
        corners.push_back({row + tap.place, weight.defined() ? weight * tap.weight : tap.weight});
    }
  }
  const Tensor pixels = class_rows(call.operand(0), 1);
  Tensor total;
  for (const auto& [place, weight] : corners) {
    const Tensor picked = gather(pixels, reshape(place, {-1}), 0);
    const Tensor term =
        (is_float(picked.dtype()) ? picked : cast(picked, DType::kF64)) * reshape(weight, {-1, 1});
    total = total.defined() ? total + term : term;
  }
  Shape shape(grid.begin(), grid.end() - 1);
  shape.insert(shape.begin() + 1, x[1]);
  return call.result(reinterpret(total, shape, Layout::kChannelsLast));
}

}  // namespace

Operators grid_operators() {
  return {{.name = "GridSample",
           .run = grid_sample,
           .keeps_apart = [](const Call&, size_t, int axis) { return axis == 0; }}};
}

}  // namespace tandem::imported
