// The operators that keep all the elements of their input, under another shape.
#include <algorithm>

#include "integration/importers/operators/table.h"
#include "ops/defs/checks.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

Values reshaped(const Call& call, const Shape& shape) {
  const Value& x = call.input(0);
  if (count_elements(shape) != count_elements(x.shape())) {
    fail("{} cannot take the shape {}", format_shape(x.shape()), format_shape(shape));
  }
  if (x.is_empty()) return {Value::empty(x.type(), shape)};
  return shape == x.shape() ? Values{x} : call.result(reshape(call.operand(0), shape));
}

Values reshape_of(const Call& call) {
  const Shape& old = call.input(0).shape();
  Shape shape = call.sizes("shape", 1);
  for (size_t axis = 0; axis < std::min(shape.size(), old.size()); ++axis) {
    if (shape[axis] == 0 && !call.flag("allowzero")) shape[axis] = old[axis];
  }
  if (const auto open = std::ranges::find(shape, -1); open != shape.end()) {
    *open = 1;
    const int64_t rest = count_elements(shape);
    *open = rest > 0 && count_elements(old) % rest == 0 ? count_elements(old) / rest : -1;
    if (*open < 0) fail("{} does not divide into {}", format_shape(old), format_shape(shape));
  }
  return reshaped(call, shape);
}

Values flatten(const Call& call) {
  const Value& x = call.input(0);
  const int64_t given = call.integer("axis", 1);
  const int axis = given == x.rank() ? x.rank() : axis_of(given, x.rank());
  return reshaped(call, {elements_of(x.shape(), 0, axis), elements_of(x.shape(), axis, x.rank())});
}

Values squeeze(const Call& call) {
  const Value& x = call.input(0);
  const std::vector<int> axes = axes_of(call.sizes("axes", 1, Shape()), x.rank());
  Shape shape;
  for (int axis = 0; axis < x.rank(); ++axis) {
    const int64_t size = x.shape()[axis];
    const bool is_named = std::ranges::count(axes, axis) > 0;
    if (is_named && size != 1)
      fail("axis {} of {} is not of size 1", axis, format_shape(x.shape()));
    if (axes.empty() ? size != 1 : !is_named) shape.push_back(size);
  }
  return reshaped(call, shape);
}

Values unsqueeze(const Call& call) {
  Shape shape = call.input(0).shape();
  const Shape given = call.sizes("axes", 1);
  count_elements(Shape(shape.size() + given.size()));
  std::vector<int> axes = axes_of(given, static_cast<int>(shape.size() + given.size()));
  std::ranges::sort(axes);
  for (const int axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshaped(call, shape);
}

Values transpose_of(const Call& call) {
  const Value& x = call.input(0);
  Shape reversed = all_axes(x.rank());
  std::ranges::reverse(reversed);
  const std::vector<int> order = axes_of(call.sizes("perm", {}, reversed), x.rank());
  return {x.transposed(order)};
}

Values expand(const Call& call) {
  const Tensor x = call.operand(0);
  const Shape wanted = call.sizes("shape", 1);
  count_elements(wanted);
  return call.result(broadcast_to(
      x, broadcast_type("Expand", Types{x.type(), {x.dtype(), wanted}}, x.dtype()).shape()));
}

Values tile(const Call& call) {
  Tensor x = call.operand(0);
  const Shape repeats = call.sizes("repeats", 1);
  require_count("repeats", repeats.size(), x.shape().size());
  for (int axis = 0; axis < repeats.size(); ++axis) {
    const int64_t size = x.dim(axis);
    if (repeats[axis] == 1) continue;
    x = pick(call, x, axis, count_elements({size, repeats[axis]}),
             [&](int64_t place) { return place % size; });
  }
  return call.result(x);
}

// The input's shape, and the side of a block.
std::pair<Shape, int64_t> images_in_blocks(const Call& call) {
  const int64_t side = call.integer("blocksize");
  require_count("the input's shape", call.input(0).shape().size(), 4);
  if (side < 1) fail("blocksize is {}, but must be at least 1", side);
  return {call.input(0).shape(), side};
}

Values depth_to_space(const Call& call) {
  const auto [x, side] = images_in_blocks(call);
  const bool has_blocks_first = call.choice("mode", {"DCR", "CRD"}) == "DCR";
  const Tensor parted =
      reshape(call.operand(0), has_blocks_first ? Shape{x[0], side, side, -1, x[2], x[3]}
                                                : Shape{x[0], -1, side, side, x[2], x[3]});
  const Tensor moved = transpose(
      parted, has_blocks_first ? std::vector{0, 3, 4, 1, 5, 2} : std::vector{0, 1, 4, 2, 5, 3});
  return call.result(reshape(moved, {x[0], -1, x[2] * side, x[3] * side}));
}

Values space_to_depth(const Call& call) {
  const auto [x, side] = images_in_blocks(call);
  const Tensor parted =
      reshape(call.operand(0), {x[0], x[1], x[2] / side, side, x[3] / side, side});
  return call.result(
      reshape(transpose(parted, {0, 3, 5, 1, 2, 4}), {x[0], -1, x[2] / side, x[3] / side}));
}

Values identity(const Call& call) {
  if (!call.flag(kDetaches) || call.input(0).is_constant()) return {call.input(0)};
  return call.result(call.operand(0).detach());
}

Operator keeping(std::string_view name, Values (*run)(const Call&)) {
  return {.name = name, .run = run, .deciding = operands(1), .keeps_values = true};
}

}  // namespace

Operators shape_operators() {
  return {keeping("Expand", expand),
          keeping("Flatten", flatten),
          keeping("Identity", identity),
          keeping("Reshape", reshape_of),
          keeping("Squeeze", squeeze),
          keeping("Tile", tile),
          keeping("Transpose", transpose_of),
          keeping("Unsqueeze", unsqueeze),
          {.name = "DepthToSpace", .run = depth_to_space, .keeps_apart = along_first_axis},
          {.name = "SpaceToDepth", .run = space_to_depth, .keeps_apart = along_first_axis}};
}

}  // namespace tandem::imported
