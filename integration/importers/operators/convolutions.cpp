#include <algorithm>

#include "integration/importers/operators/windows.h"
#include "ops/defs/conv.h"
#include "ops/defs/gather.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "ops/reference/kernels.h"

namespace tandem::imported {
namespace {

// Of the weight.
Shape window_of(const Call& call) {
  const Shape& weight = call.input(1).shape();
  if (weight.size() < 3 || weight.size() > 5)
    fail("the weight is {}, and only 1-D, 2-D and 3-D convolutions are supported",
         format_shape(weight));
  Shape window(weight.begin() + 2, weight.end());
  if (call.sizes("kernel_shape", {}, window) != window)
    fail("kernel_shape differs from the weight {}", format_shape(weight));
  return window;
}

int64_t groups_of(const Call& call, bool is_transposed = false) {
  const Shape& x = call.input(0).shape();
  const Shape& weight = call.input(1).shape();
  const int64_t groups = call.sizes("group", {}, Shape{1}).at(0);
  if (groups < 1 || weight[0] % groups != 0 ||
      x[1] != (is_transposed ? weight[0] : weight[1] * groups))
    fail("the weight {} does not suit {} in {} groups", format_shape(weight), format_shape(x),
         groups);
  return groups;
}

ConvOptions options_of(const Call& call, const Side& h, const Side& w) {
  return {{h.stride, w.stride},
          {h.before, w.before, h.after, w.after},
          {h.dilation, w.dilation},
          call.integer("group", 1)};
}

Tensor bias_of(const Call& call) { return call.has_input(2) ? call.operand(2) : Tensor(); }

// The libraries have no convolution of doubles, so it is a matrix product for each cell.
Values convolution_by_cells(const Call& call, const Sides& sides) {
  const Tensor x = call.operand(0);
  const Tensor weight = call.operand(1);
  const int64_t groups = groups_of(call);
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

// One 2-D convolution: each depth of the output is an image, with the planes that it sees as
// channels.
Values convolution_of_volumes(const Call& call, const Sides& sides) {
  const Tensor x = to_layout(call.operand(0), Layout::kChannelsLast);
  const Tensor weight = call.operand(1);
  const int64_t groups = groups_of(call);
  const Side& depth = sides[0];
  const Tensor planes = reinterpret(
      x, {x.dim(0), 1, x.dim(2), x.dim(3) * x.dim(4) * groups, weight.dim(1)}, Layout::kRowMajor);
  const Tensor seen = concat(cells_of(planes, {depth}, /*rounds_up=*/false, 0), 4);
  const Tensor images =
      reinterpret(seen, {x.dim(0) * seen.dim(2), depth.window * x.dim(1), x.dim(3), x.dim(4)},
                  Layout::kChannelsLast);
  const Tensor filters = reshape(transpose(weight, {0, 2, 1, 3, 4}),
                                 {weight.dim(0), -1, weight.dim(3), weight.dim(4)});
  const Tensor y = conv2d(images, filters, bias_of(call), options_of(call, sides[1], sides[2]));
  return call.result(
      reinterpret(y, {x.dim(0), y.dim(1), seen.dim(2), y.dim(2), y.dim(3)}, Layout::kChannelsLast));
}

Values convolution(const Call& call) {
  const Sides sides = sides_of(call, window_of(call));
  if (call.input(0).type() == DType::kF64) return convolution_by_cells(call, sides);
  if (sides.size() == 3) return convolution_of_volumes(call, sides);
  return on_images(call, sides, [&](const Tensor& x, const Side& h, const Side& w) {
    return conv2d(x, as_images(call.operand(1)), bias_of(call), options_of(call, h, w));
  });
}

// How far a transposed convolution's input reaches in its output.
int64_t span_of(const Side& side) {
  return (side.size - 1) * side.stride + side.reach() - side.before;
}

// The padding at the end is below 0 where the output goes on past that.
Sides transposed_sides(const Call& call) {
  Sides sides = sides_of(call, window_of(call));
  const Shape extra = call.sizes("output_padding", {}, Shape(sides.size()));
  Shape wanted = call.sizes("output_shape", {}, Shape());
  const std::string_view rule =
      call.choice("auto_pad", {"NOTSET", "SAME_UPPER", "SAME_LOWER", "VALID"});
  if (wanted.empty() && rule.starts_with("SAME")) {
    for (const Side& side : sides) wanted.push_back(side.size * side.stride);
  }
  if (wanted.size() == sides.size() + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  require_count("output_padding", extra.size(), sides.size());
  if (!wanted.empty()) require_count("output_shape", wanted.size(), sides.size());
  for (size_t i = 0; i < sides.size(); ++i) {
    Side& side = sides[i];
    count_elements({side.size, side.stride});
    count_elements({side.window, side.dilation});
    side.after -= extra[i];
    if (!wanted.empty()) {
      const int64_t total =
          std::max<int64_t>(span_of(side) + side.before + extra[i] - wanted[i], 0);
      side.before = rule == "SAME_UPPER" ? total / 2 : total - total / 2;
      side.after = span_of(side) - wanted[i];
    }
    if (std::min(span_of(side), span_of(side) - side.after) < 1)
      fail("its padding leaves no output");
  }
  return sides;
}

// One product gives what each input adds at each cell of its window, and a scatter sums those.
Tensor spread_by_cells(const Call& call, const Sides& sides, int64_t groups) {
  const Tensor x = call.operand(0);
  const int64_t channels = x.dim(1) / groups;
  const Tensor filters = reshape(call.operand(1), {groups, channels, -1});
  const Tensor terms =
      stacked_product(filters, reshape(x, {x.dim(0), groups, channels, -1}), {.transpose_a = true});
  Shape shape{x.dim(0), call.input(1).shape()[1] * groups};
  Shape space;
  for (const Side& side : sides) space.push_back(side.window);
  for (const Side& side : sides) space.push_back(side.size);
  for (const Side& side : sides) shape.push_back(span_of(side) - side.after);
  const int64_t outputs = count_elements({shape.begin() + 2, shape.end()});
  require_small(count_elements(space));
  Shape places;
  for_each_index(space, [&](const Shape& at) {
    int64_t place = 0;
    for (size_t i = 0; i < sides.size() && place < outputs; ++i) {
      const int64_t along =
          at[sides.size() + i] * sides[i].stride + at[i] * sides[i].dilation - sides[i].before;
      // What falls into the padding goes to one more entry.
      place = along >= 0 && along < shape[2 + i] ? place * shape[2 + i] + along : outputs;
    }
    places.push_back(place);
  });
  const int64_t rows = shape[0] * shape[1];
  const Tensor sums =
      scatter_add(reshape(terms, {rows, -1}), call.integer_table({std::ssize(places)}, places), 1,
                  {rows, outputs + 1});
  return reshape(slice(sums, 1, {0, outputs}), shape);
}

Tensor spread_over_images(const Call& call, const Sides& sides) {
  const auto spread = [&](const Tensor& x, const Side& h, const Side& w) {
    const auto reached = [](Side side) {
      side.after = std::max<int64_t>(side.after, 0);
      return side;
    };
    const auto size = [](const Side& side) { return span_of(side) - side.after; };
    const Tensor y =
        conv_transpose2d(x, as_images(call.operand(1)), options_of(call, reached(h), reached(w)),
                         {size(reached(h)), size(reached(w))});
    return window(y, whole_runs({y.dim(0), y.dim(1), size(h), size(w)}));
  };
  return on_images(call, sides, spread)[0].tensor();
}

Values transposed_convolution(const Call& call) {
  const Sides sides = transposed_sides(call);
  const int64_t groups = groups_of(call, /*is_transposed=*/true);
  const bool has_kernel = sides.size() < 3 && is_single_or_half(call.input(0).type());
  const Tensor y =
      has_kernel ? spread_over_images(call, sides) : spread_by_cells(call, sides, groups);
  if (!call.has_input(2)) return call.result(y);
  Shape along(sides.size() + 1, 1);
  along[0] = y.dim(1);
  return call.result(y + reshape(cast(call.operand(2), y.dtype()), along));
}

}  // namespace

Operators convolution_operators() {
  return {{.name = "Conv", .run = convolution, .learned = operands(1, 2)},
          {.name = "ConvTranspose",
           .run = transposed_convolution,
           .learned = operands(1, 2),
           .keeps_apart = along_first_axis}};
}

}  // namespace tandem::imported
