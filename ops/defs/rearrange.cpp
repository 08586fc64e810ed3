#include "ops/defs/rearrange.h"

#include <algorithm>
#include <numeric>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/convert.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

bool stays_inside(const Shape& extents, const Box::Side& side, const TensorType& type) {
  int64_t lowest = side.offset;
  int64_t highest = side.offset;
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    (side.strides[axis] < 0 ? lowest : highest) += (extents[axis] - 1) * side.strides[axis];
  }
  return lowest >= 0 && highest < type.elements();
}

// The numbers, from 0 to the run's size, of its places that lie in [0, limit).
std::pair<int64_t, int64_t> part_inside(const AxisRun& run, int64_t limit) {
  const int64_t start = run.step > 0 ? run.start : limit - 1 - run.start;
  const auto count_below = [&](int64_t bound) {
    return std::min(run.size, ceil_div(std::max<int64_t>(bound - start, 0), std::abs(run.step)));
  };
  return {count_below(0), count_below(limit)};
}

// From the runs of `source` to all of `target`, if any of them is inside.
std::optional<Box> box_of_runs(const TensorType& source, const std::vector<AxisRun>& runs,
                               const TensorType& target) {
  Shape sizes;
  Box::Side from{0, source.strides()};
  Box::Side to{0, target.strides()};
  for (int axis = 0; axis < source.rank(); ++axis) {
    const AxisRun& run = runs[axis];
    const auto [first, end] = part_inside(run, source.dim(axis));
    if (first >= end) return std::nullopt;
    sizes.push_back(end - first);
    from.offset += (run.start + first * run.step) * from.strides[axis];
    from.strides[axis] *= sizes.back() > 1 ? run.step : 0;
    to.offset += first * to.strides[axis];
  }
  return Box(sizes, from, to);
}

bool keeps_order(const Box& box) {
  return box.from.strides == Shape{1} && box.to.strides == Shape{1};
}

}  // namespace

Box::Box(const Shape& sizes, const Side& source, const Side& target)
    : from{source.offset}, to{target.offset} {
  std::vector<size_t> order(sizes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, std::greater(),
                    [&](size_t axis) { return std::abs(target.strides[axis]); });
  for (const size_t axis : order) {
    const int64_t size = sizes[axis];
    if (size == 1) continue;
    int64_t from_stride = source.strides[axis];
    int64_t to_stride = target.strides[axis];
    if (to_stride < 0) {
      from.offset += (size - 1) * std::exchange(from_stride, -from_stride);
      to.offset += (size - 1) * std::exchange(to_stride, -to_stride);
    }
    if (extents.empty() || from.strides.back() != size * from_stride ||
        to.strides.back() != size * to_stride) {
      extents.push_back(1);
      from.strides.emplace_back();
      to.strides.emplace_back();
    }
    extents.back() *= size;
    from.strides.back() = from_stride;
    to.strides.back() = to_stride;
  }
  if (extents.empty()) extents = from.strides = to.strides = {1};
}

int64_t Box::elements() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

std::string format_as(const Box& box) {
  return fmt::format("[{}] from {}+[{}] to {}+[{}]", fmt::join(box.extents, ","), box.from.offset,
                     fmt::join(box.from.strides, ","), box.to.offset,
                     fmt::join(box.to.strides, ","));
}

Types Rearrange::infer(TypeSpan in) const {
  TANDEM_CHECK(in.size() == boxes.size());
  for (size_t i = 0; i < in.size(); ++i) {
    const Box& box = boxes[i];
    if (in[i].dtype() != to.dtype() || !stays_inside(box.extents, box.from, in[i]) ||
        !stays_inside(box.extents, box.to, to)) {
      fail("rearrange: {} cannot copy from {} to {}", box, in[i], to);
    }
  }
  return {to};
}

Tensors Rearrange::vjp(const Saved& saved, TensorSpan dy) const {
  Tensors gradients(boxes.size());
  for (size_t i = 0; i < boxes.size(); ++i) {
    if (!saved.needs[i]) continue;
    const Box back(boxes[i].extents, boxes[i].to, boxes[i].from);
    gradients[i] = apply_one(Rearrange{saved.input_types[i], {back}}, {dy[0]});
  }
  return gradients;
}

int64_t Rearrange::copied_elements() const {
  int64_t total = 0;
  for (const Box& box : boxes) total += box.elements();
  return total;
}

std::vector<AxisRun> whole_runs(const Shape& shape) {
  std::vector<AxisRun> runs;
  for (const int64_t size : shape) runs.push_back({0, size});
  return runs;
}

Tensor window(const Tensor& x, const std::vector<AxisRun>& runs, Number fill) {
  TANDEM_CHECK(runs.size() == x.shape().size());
  if (runs == whole_runs(x.shape())) return x;
  Shape shape;
  for (const AxisRun& run : runs) shape.push_back(run.size);
  const TensorType to(x.dtype(), shape, x.type().layout());
  const std::optional<Box> box = box_of_runs(x.type(), runs, to);
  return box ? apply_one(Rearrange{to, {*box}, fill}, {x}) : filled(to, fill, x.device());
}

Tensor slice(const Tensor& x, int axis, const AxisRun& run) {
  std::vector<AxisRun> runs = whole_runs(x.shape());
  runs[require_axis("slice", x.type(), axis)] = run;
  return window(x, runs);
}

Tensor assemble(const std::vector<Piece>& pieces, const Shape& shape) {
  const Tensor& first = pieces.at(0).tensor;
  if (first.shape() == shape && pieces[0].corner == Shape(shape.size())) return first;
  const bool is_channels_last = std::ranges::any_of(pieces, [](const Piece& piece) {
    return piece.tensor.type().layout() == Layout::kChannelsLast;
  });
  Rearrange op{
      {first.dtype(), shape, is_channels_last ? Layout::kChannelsLast : Layout::kRowMajor}};
  Tensors inputs;
  for (const auto& [tensor, corner] : pieces) {
    std::vector<AxisRun> runs = whole_runs(shape);
    for (size_t axis = 0; axis < runs.size(); ++axis) runs[axis].start = -corner.at(axis);
    if (std::optional<Box> box = box_of_runs(tensor.type(), runs, op.to)) {
      op.boxes.push_back(*std::move(box));
      inputs.push_back(tensor);
    }
  }
  return inputs.empty() ? full(op.to, 0, first.device()) : apply_one(op, std::move(inputs));
}

Tensor concat(TensorSpan tensors, int axis) {
  axis = require_axis("concat", tensors[0].type(), axis);
  Shape shape = tensors[0].shape();
  Shape corner(shape.size());
  std::vector<Piece> pieces;
  for (const Tensor& tensor : tensors) {
    if (tensor.shape().size() == shape.size()) shape[axis] = tensor.dim(axis);
    if (tensor.shape() != shape || tensor.dtype() != tensors[0].dtype()) {
      fail("concat: {} and {} must agree in all but axis {}", tensors[0].type(), tensor.type(),
           axis);
    }
    pieces.push_back({tensor, corner});
    corner[axis] += tensor.dim(axis);
  }
  shape[axis] = corner[axis];
  return assemble(pieces, shape);
}

Tensor reinterpret(const Tensor& x, const Shape& shape, Layout layout) {
  const TensorType to(x.dtype(), shape, layout);
  TANDEM_CHECK(to.elements() == x.type().elements());
  if (to.layout() == Layout::kRowMajor && x.type().layout() == Layout::kRowMajor)
    return reshape(x, shape);
  return apply_one(Rearrange{to, {Box({to.elements()}, {0, {1}}, {0, {1}})}}, {x});
}

// By halves, since the gradient of each slice is as large as what it was cut from.
Tensors unstack(const Tensor& x) {
  const int64_t half = x.dim(0) / 2;
  if (half == 0) return {reshape(x, {x.shape().begin() + 1, x.shape().end()})};
  Tensors slices = unstack(slice(x, 0, {0, half}));
  for (Tensor& later : unstack(slice(x, 0, {half, x.dim(0) - half})))
    slices.push_back(std::move(later));
  return slices;
}

Tensor transpose(const Tensor& x, const std::vector<int>& order) {
  std::vector<int> axes(x.type().rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail("transpose: {} is not an order of the axes of {}", order, x.type());
  }
  if (order == axes) return x;
  const Shape strides = x.type().strides();
  Shape shape;
  Box::Side from;
  for (const int axis : order) {
    shape.push_back(x.dim(axis));
    from.strides.push_back(strides[axis]);
  }
  const auto into = [&](Layout layout) {
    const TensorType to(x.dtype(), shape, layout);
    return Rearrange{to, {Box(shape, from, {0, to.strides()})}};
  };
  const Rearrange row_major = into(Layout::kRowMajor);
  if (keeps_order(row_major.boxes[0]) && x.type().layout() == Layout::kRowMajor)
    return reshape(x, shape);
  // Images that come as [N, H, W, C] are channels-last already.
  const bool are_images =
      order == std::vector{0, 3, 1, 2} && x.type().layout() == Layout::kRowMajor;
  return apply_one(are_images ? into(Layout::kChannelsLast) : row_major, {x});
}

}  // namespace tandem
