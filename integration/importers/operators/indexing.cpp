// The operators that cut, join and pad.
#include <algorithm>
#include <numeric>

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

Value cut(const Call& call, const std::vector<AxisRun>& runs, std::optional<Number> fill = {}) {
  Shape shape;
  for (const AxisRun& run : runs) shape.push_back(run.size);
  if (count_elements(shape) == 0) return Value::empty(call.input(0).type(), shape);
  return call.result(
      window(fill ? call.operands()[0] : call.operand(0), runs, fill.value_or(0)))[0];
}

// A negative bound counts from the end, and one past either end stops there.
AxisRun run_between(int64_t start, int64_t end, int64_t step, int64_t size) {
  if (step == 0) fail("a step is 0");
  if (size == 0) return {0, 0};
  step = std::clamp(step, -size, size);
  const auto place = [&](int64_t bound, int64_t least) {
    return std::clamp(bound < 0 ? bound + size : bound, least, step > 0 ? size : size - 1);
  };
  start = place(start, 0);
  const int64_t distance = step > 0 ? place(end, 0) - start : start - place(end, -1);
  return {start, ceil_div(std::max<int64_t>(distance, 0), std::abs(step)), step};
}

Values slice_of(const Call& call) {
  const Value& x = call.input(0);
  const Shape starts = call.integers("starts", 1).value_or(Shape());
  const Shape ends = call.integers("ends", 2).value_or(Shape());
  const std::vector<int> axes =
      axes_of(call.sizes("axes", 3, all_axes(static_cast<int>(starts.size()))), x.rank());
  const Shape steps = call.integers("steps", 4).value_or(Shape(axes.size(), 1));
  require_count("starts", starts.size(), axes.size());
  require_count("ends", ends.size(), axes.size());
  require_count("steps", steps.size(), axes.size());
  std::vector<AxisRun> runs = whole_runs(x.shape());
  for (size_t i = 0; i < axes.size(); ++i)
    runs[axes[i]] = run_between(starts[i], ends[i], steps[i], x.shape()[axes[i]]);
  return {cut(call, runs)};
}

// Gives an undefined value for each piece that is not wanted.
Values pieces_of(const Call& call, int axis, const Shape& sizes,
                 const std::function<bool(size_t)>& is_wanted) {
  const Value& x = call.input(0);
  if (sizes.empty() || std::ranges::min(sizes) < 0 ||
      std::reduce(sizes.begin(), sizes.end()) != x.shape()[axis]) {
    fail("axis {} of {} does not split into {}", axis, format_shape(x.shape()),
         format_shape(sizes));
  }
  Values pieces;
  std::vector<AxisRun> runs = whole_runs(x.shape());
  for (const int64_t size : sizes) {
    runs[axis].size = size;
    pieces.push_back(is_wanted(pieces.size()) ? cut(call, runs) : Value());
    runs[axis].start += size;
  }
  return pieces;
}

Values split(const Call& call) {
  const Value& x = call.input(0);
  const int axis = axis_of(call.integer("axis", 0), x.rank());
  const int64_t whole = x.shape()[axis];
  const int64_t parts = std::ssize(call.node().outputs);
  Shape sizes = call.sizes("split", 1, Shape());
  if (sizes.empty()) {
    sizes.assign(parts, ceil_div(whole, parts));
    if (call.opset() >= 18) sizes.back() = whole - sizes[0] * (parts - 1);
  }
  require_count("split", sizes.size(), call.integer("num_outputs", parts));
  require_count("split", sizes.size(), parts);
  return pieces_of(call, axis, sizes, [&](size_t piece) { return call.wants(piece); });
}

// PyTorch's newer exporter writes `split`, `chunk` and `unbind` with these two.
Values split_to_sequence(const Call& call) {
  constexpr int64_t kMostPieces = 1 << 16;
  const int axis = axis_of(call.integer("axis", 0), call.input(0).rank());
  const int64_t whole = call.input(0).shape()[axis];
  Shape sizes = call.sizes("split", 1, Shape{1});
  if (!call.has_input(1) || call.input(1).rank() == 0) {
    const int64_t each = sizes[0];
    if (each < 1 || whole / each > kMostPieces)
      fail("it cannot cut {} into pieces of {}: the limit is {} pieces", whole, each, kMostPieces);
    sizes.assign(whole / each, each);
    if (whole % each > 0) sizes.push_back(whole % each);
  }
  Values pieces = pieces_of(call, axis, sizes, [](size_t) { return true; });
  Shape rest = call.input(0).shape();
  rest.erase(rest.begin() + axis);
  for (Value& piece : pieces) {
    if (!call.has_input(1) && !call.flag("keepdims", true))
      piece = call.result(reshape(piece.tensor(), rest))[0];
  }
  return {Value::sequence(call.input(0), std::move(pieces))};
}

Values piece_at(const Call& call) {
  const Values& pieces = call.sequence(0);
  const Shape position = call.sizes("position", 1);
  require_count("position", position.size(), 1);
  call.require_indices(call.input(1), std::ssize(pieces));
  return {pieces[position[0] < 0 ? position[0] + std::ssize(pieces) : position[0]]};
}

Values concat_of(const Call& call) {
  Tensors pieces;
  for (size_t i = 0; i < call.input_count(); ++i) {
    if (call.input(i).type() != call.input(0).type()) fail("its inputs must have one type");
    if (!call.input(i).is_empty()) pieces.push_back(call.operand(i));
  }
  if (pieces.empty()) return {call.input(0)};
  // Mixed precision narrows only some.
  if (std::ranges::count(pieces, pieces[0].dtype(), &Tensor::dtype) < pieces.size()) {
    for (Tensor& piece : pieces) piece = cast(piece, DType::kF32);
  }
  return call.result(concat(pieces, axis_of(call.integer("axis"), pieces[0].type().rank())));
}

int64_t wrapped(int64_t place, int64_t period) { return (place % period + period) % period; }

int64_t source_of_padding(std::string_view mode, int64_t place, int64_t size) {
  if (mode == "wrap") return wrapped(place, size);
  if (mode == "edge" || size == 1) return std::clamp<int64_t>(place, 0, size - 1);
  place = wrapped(place, 2 * (size - 1));
  return std::min(place, 2 * (size - 1) - place);
}

Values pad(const Call& call) {
  const Value& x = call.input(0);
  const std::vector<int> axes = axes_of(call.sizes("axes", 3, all_axes(x.rank())), x.rank());
  const Shape pads = call.sizes("pads", 1);
  require_count("pads", pads.size(), 2 * axes.size());
  std::vector<AxisRun> runs = whole_runs(x.shape());
  for (size_t i = 0; i < axes.size(); ++i)
    runs[axes[i]] = {-pads[i], runs[axes[i]].size + pads[i] + pads[axes.size() + i]};

  const std::string_view mode = call.choice("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode == "constant") return {cut(call, runs, call.one_number("value", 2))};
  Tensor y = call.operand(0);
  for (const int axis : axes) {
    const int64_t size = x.shape()[axis];
    if (runs[axis] == AxisRun{0, size}) continue;
    y = pick(call, y, axis, runs[axis].size, [&](int64_t place) {
      return source_of_padding(mode, runs[axis].start + place, size);
    });
  }
  return call.result(y);
}

Values triangle(const Call& call) {
  const Tensor x = call.operand(0);
  const Shape diagonal = call.sizes("k", 1, Shape{0});
  require_count("k", diagonal.size(), 1);
  const int rows = axis_of(-2, x.type().rank());
  const Tensor above = counter(call, 2, 1, x.dim(rows + 1)) - counter(call, 2, 0, x.dim(rows));
  const Tensor k = scalar_like(diagonal[0], above);
  return call.result(where(call.flag("upper", true) ? greater(k, above) : greater(above, k),
                           scalar_like(0, x), x));
}

}  // namespace

Operators indexing_operators() {
  return {
      {"Concat", concat_of},

      {"Pad", pad, operands(1, 2, 3)},
      {.name = "Slice", .run = slice_of, .deciding = operands(1, 2, 3, 4), .keeps_values = true},
      {.name = "SequenceAt",
       .run = piece_at,
       .deciding = operands(1),
       .is_shown_apart_by_shapes = true},
      {"Split", split, operands(1)},
      {.name = "SplitToSequence",
       .run = split_to_sequence,
       .deciding = operands(1),
       .keeps_apart = beside_own_axis<0>},
      {"Trilu", triangle, operands(1)}};
}

}  // namespace tandem::imported
