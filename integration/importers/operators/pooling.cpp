#include <algorithm>
#include <numeric>

#include "integration/importers/operators/windows.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostCellsForMax = 256;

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
    const Number lowest = lowest_of(scalar_type(x.dtype()));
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

Operators pooling_operators() {
  return {{"AveragePool", [](const Call& call) { return Pooling(call).average(); }},
          {"MaxPool", [](const Call& call) { return Pooling(call).max(); }}};
}

}  // namespace tandem::imported
