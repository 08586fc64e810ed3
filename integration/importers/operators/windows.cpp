// Convolution and pooling. One spatial axis is taken as an image of one row.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "ops/reference/kernels.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostCellsForMax = 256;
// Where there is no kernel for it, it is an op for each cell of the window.
constexpr int64_t kMostSeparateCells = 1024;

// One spatial axis.
struct Side {
  int64_t reach() const { return (window - 1) * dilation + 1; }
  // A last window that only partly fits must start before the padding at the end.
  int64_t outputs(bool rounds_up) const {
    const int64_t slack = before + size + after - reach() + (rounds_up ? stride - 1 : 0);
    if (slack < 0)
      fail("an axis of size {} is smaller than the window, which spans {}", size, reach());
    return slack / stride + (rounds_up && slack / stride * stride >= before + size ? 0 : 1);
  }

  int64_t size = 1;
  int64_t window = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t before = 0;
  int64_t after = 0;
};
using Sides = std::vector<Side>;

Sides sides_of(const Call& call, const Shape& window) {
  const Shape& shape = call.input(0).shape();
  const size_t count = window.size();
  if (count == 0 || shape.size() != count + 2)
    fail("the window {} does not suit the input {}", format_shape(window), format_shape(shape));
  const auto list = [&](std::string_view name, size_t length, int64_t least) {
    Shape values = call.sizes(name, {}, Shape(length, least));
    require_count(name, values.size(), length);
    if (std::ranges::min(values) < least)
      fail("{} is {}, but none may be below {}", name, format_shape(values), least);
    return values;
  };
  const Shape strides = list("strides", count, 1);
  const Shape dilations = list("dilations", count, 1);
  const std::string_view rule =
      call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  const Shape pads = rule == "NOTSET" ? list("pads", 2 * count, 0) : Shape(2 * count);
  Sides sides;
  for (size_t i = 0; i < count; ++i) {
    if (window[i] < 1 || window[i] > INT32_MAX)
      fail("the window {} has a size below 1, or past 2^31", format_shape(window));
    Side& side = sides.emplace_back(shape[2 + i], window[i], strides[i], dilations[i], pads[i],
                                    pads[count + i]);
    if (!rule.starts_with("SAME")) continue;
    const int64_t total = std::max<int64_t>(
        (ceil_div(side.size, side.stride) - 1) * side.stride + side.reach() - side.size, 0);
    side.before = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
    side.after = total - side.before;
  }
  return sides;
}

Tensor as_images(const Tensor& x) {
  return x.type().rank() == 3 ? reshape(x, {x.dim(0), x.dim(1), 1, x.dim(2)}) : x;
}

// Calls `function` with the input as images, and with the height and the width.
Values on_images(const Call& call, const Sides& sides,
                 const std::function<Tensor(const Tensor&, const Side&, const Side&)>& function) {
  const Tensor y =
      function(as_images(call.operand(0)), sides.size() == 2 ? sides[0] : Side(), sides.back());
  return call.result(sides.size() == 2 ? y : reshape(y, {y.dim(0), y.dim(1), y.dim(3)}));
}

// For each cell of the window, what it sees at every output.
Tensors cells_of(const Tensor& x, const Sides& sides, bool rounds_up, Number padding) {
  Shape window_shape;
  for (const Side& side : sides) window_shape.push_back(side.window);
  if (const int64_t count = count_elements(window_shape); count > kMostSeparateCells)
    fail("such a window may have {} cells, and this one has {}", kMostSeparateCells, count);
  Tensors cells;
  for_each_index(window_shape, [&](const Shape& cell) {
    std::vector<AxisRun> runs = whole_runs(x.shape());
    for (size_t i = 0; i < sides.size(); ++i) {
      runs[2 + i] = {cell[i] * sides[i].dilation - sides[i].before, sides[i].outputs(rounds_up),
                     sides[i].stride};
    }
    cells.push_back(window(x, runs, padding));
  });
  return cells;
}

// The libraries have no convolution of doubles, so it is a matrix product for each cell.
Values convolution_by_cells(const Call& call, const Sides& sides) {
  const Tensor x = call.operand(0);
  const Tensor weight = call.operand(1);
  const int64_t groups = call.integer("group", 1);
  if (groups < 1 || weight.dim(0) % groups != 0 || x.dim(1) != weight.dim(1) * groups)
    fail("the weight {} does not suit {} in {} groups", weight.type(), x.type(), groups);
  const Tensors cells = cells_of(x, sides, /*rounds_up=*/false, 0);
  const Tensor filters = reshape(weight, {weight.dim(0), weight.dim(1), -1});
  Tensor y;
  for (int64_t i = 0; i < std::ssize(cells); ++i) {
    const Tensor term =
        stacked_product(reshape(slice(filters, 2, {i, 1}), {groups, -1, weight.dim(1)}),
                        reshape(cells[i], {x.dim(0), groups, weight.dim(1), -1}), {});
    y = y.defined() ? y + term : term;
  }
  if (call.has_input(2)) y = y + reshape(call.operand(2), {groups, weight.dim(0) / groups, 1});
  Shape shape = cells[0].shape();
  shape[1] = weight.dim(0);
  return call.result(reshape(y, shape));
}

Values convolution(const Call& call) {
  const Shape& weight = call.input(1).shape();
  if (weight.size() != 3 && weight.size() != 4)
    fail("the weight is {}, and only 1-D and 2-D convolutions are supported", format_shape(weight));
  const Shape window(weight.begin() + 2, weight.end());
  if (call.sizes("kernel_shape", {}, window) != window)
    fail("kernel_shape differs from the weight {}", format_shape(weight));
  if (call.input(0).type() == DType::kF64)
    return convolution_by_cells(call, sides_of(call, window));
  return on_images(
      call, sides_of(call, window), [&](const Tensor& x, const Side& h, const Side& w) {
        return conv2d(x, as_images(call.operand(1)), call.has_input(2) ? call.operand(2) : Tensor(),
                      {{h.stride, w.stride},
                       {h.before, w.before, h.after, w.after},
                       {h.dilation, w.dilation},
                       call.integer("group", 1)});
      });
}

class Pooling {
 public:
  explicit Pooling(const Call& call)
      : call_(call),
        window_(call.sizes("kernel_shape", {})),
        sides_(sides_of(call, window_)),
        cells_(count_elements(window_)),
        rounds_up_(call.flag("ceil_mode") &&
                   call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"}) ==
                       "NOTSET") {}

  Values max() const {
    if (has_kernel() && cells_ <= kMostCellsForMax && !call_.wants(1))
      return with_kernel(max_pool2d);
    const Tensor x = call_.operand(0);
    const Number lowest = is_float(x.dtype()) ? Number(-INFINITY)
                          : is_unsigned(x.dtype())
                              ? Number(0)
                              : Number(DType::kU64, uint64_t{1} << (8 * size_of(x.dtype()) - 1));
    const Tensors cells = cells_of(x, sides_, rounds_up_, lowest);
    const Tensors places =
        call_.wants(1) ? cells_of(element_numbers(), sides_, rounds_up_, -1) : Tensors();
    Tensor best = cells[0];
    Tensor place = places.empty() ? Tensor() : places[0];
    for (size_t i = 1; i < cells.size(); ++i) {
      // A cell of the input wins against padding, even on a tie.
      if (place.defined()) {
        const Tensor is_padding = greater(scalar_like(0, place), place);
        place = where(logical_or(greater(cells[i], best), is_padding), places[i], place);
      }
      best = maximum(best, cells[i]);
    }
    return {{best, call_.input(0).type()}, place.defined() ? Value(place, DType::kI64) : Value()};
  }

  Values average() const {
    if (has_kernel()) return with_kernel(avg_pool2d);
    const Tensors cells = cells_of(call_.operand(0), sides_, rounds_up_, 0);
    Tensor total = cells[0];
    for (size_t i = 1; i < cells.size(); ++i) total = total + cells[i];
    for (size_t i = 0; i < sides_.size(); ++i) total = total / counts_along(i);
    return call_.result(total);
  }

 private:
  bool has_kernel() const {
    return is_single_or_half(call_.input(0).type()) && sides_.size() <= 2 &&
           std::ranges::all_of(sides_, [](const Side& side) {
             return side.dilation == 1 && std::max(side.before, side.after) < side.window;
           });
  }

  Values with_kernel(Tensor (*pool)(const Tensor&, const PoolOptions&)) const {
    return on_images(call_, sides_, [&](const Tensor& x, const Side& h, const Side& w) {
      return pool(x, {{h.window, w.window},
                      {h.stride, w.stride},
                      {h.before, w.before, h.after, w.after},
                      rounds_up_,
                      call_.flag("count_include_pad")});
    });
  }

  // The cells that each window counts along one axis, to broadcast against the output.
  Tensor counts_along(size_t number) const {
    const Side& side = sides_[number];
    const bool counts_padding = call_.flag("count_include_pad");
    require_small(side.outputs(rounds_up_));
    std::vector<double> counts(side.outputs(rounds_up_));
    for (int64_t output = 0; output < counts.size(); ++output) {
      for (int64_t cell = 0; cell < side.window; ++cell) {
        const int64_t place = output * side.stride + cell * side.dilation - side.before;
        if (counts_padding ? place < side.size + side.after : place >= 0 && place < side.size)
          ++counts[output];
      }
    }
    Shape shape(sides_.size() - number, 1);
    shape[0] = std::ssize(counts);
    return call_.number_table(shape, counts);
  }

  // With `storage_order`, the first spatial axis counts fastest.
  Tensor element_numbers() const {
    const Shape& shape = call_.input(0).shape();
    require_small(count_elements(shape));
    Shape numbers(count_elements(shape));
    std::iota(numbers.begin(), numbers.end(), 0);
    std::vector<int> order = axes_of(all_axes(call_.input(0).rank()), call_.input(0).rank());
    if (call_.flag("storage_order")) std::reverse(order.begin() + 2, order.end());
    Shape stored;
    for (const int axis : order) stored.push_back(shape[axis]);
    return transpose(call_.integer_table(stored, numbers), order);
  }

  const Call& call_;
  Shape window_;
  Sides sides_;
  int64_t cells_;
  bool rounds_up_;
};

}  // namespace

Operators window_operators() {
  return {{"AveragePool", [](const Call& call) { return Pooling(call).average(); }},
          {.name = "Conv", .run = convolution, .learned = operands(1, 2)},
          {"MaxPool", [](const Call& call) { return Pooling(call).max(); }}};
}

}  // namespace tandem::imported
