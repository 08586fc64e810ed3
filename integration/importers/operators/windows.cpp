#include "integration/importers/operators/windows.h"

#include <algorithm>

#include "ops/defs/rearrange.h"
#include "ops/reference/kernels.h"

namespace tandem::imported {

// Where there is no kernel for it, it is an op for each cell of the window.
constexpr int64_t kMostSeparateCells = 1024;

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

Values on_images(const Call& call, const Sides& sides,
                 const std::function<Tensor(const Tensor&, const Side&, const Side&)>& function) {
  const Tensor y =
      function(as_images(call.operand(0)), sides.size() == 2 ? sides[0] : Side(), sides.back());
  return call.result(sides.size() == 2 ? y : reshape(y, {y.dim(0), y.dim(1), y.dim(3)}));
}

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

}  // namespace tandem::imported
