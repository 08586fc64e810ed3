// Slicing, padding, joining and transposing. One op does them all, and is its own gradient.
#pragma once

#include <optional>

#include "ops/core/op.h"

namespace tandem {

// Some elements of one tensor, and their places in another. Distances are in elements of memory.
struct Box {
  struct Side {
    int64_t offset = 0;
    // One for each extent.
    Shape strides;
  };

  // Orders the axes as the target's memory, outermost first, and merges what it can. There is
  // always at least one axis.
  Box(const Shape& sizes, const Side& source, const Side& target);
  int64_t elements() const;

  Shape extents;
  Side from;
  Side to;
};
std::string format_as(const Box& box);

// Copies one box from each input, bit for bit. The boxes do not overlap in the output.
struct Rearrange {
  static constexpr std::string_view kName = "rearrange";
  TensorType to;
  std::vector<Box> boxes;
  // For what no box covers.
  Number fill;
  // Otherwise that keeps its bytes, which only a kernel run on given memory can rely on.
  bool fills = true;

  static void fields(auto& self, auto&& visit) {
    visit("to", self.to);
    visit("boxes", self.boxes);
    visit("fill", self.fill);
    if (!self.fills) visit("fills", self.fills);
  }
  // Throws if a box would leave its tensor.
  Types infer(TypeSpan in) const;
  Tensors vjp(const Saved& saved, TensorSpan dy) const;
  Cost cost(TypeSpan, TypeSpan) const { return {}; }

  int64_t copied_elements() const;
  bool needs_fill() const { return fills && copied_elements() < to.elements(); }
};

// The places start, start + step, ... along one axis. The step may be negative.
struct AxisRun {
  int64_t start = 0;
  int64_t size = 1;
  int64_t step = 1;

  auto operator<=>(const AxisRun&) const = default;
};
std::vector<AxisRun> whole_runs(const Shape& shape);

// Takes one run of each axis. Places outside `x` give `fill`.
Tensor window(const Tensor& x, const std::vector<AxisRun>& runs, Number fill = {});
Tensor slice(const Tensor& x, int axis, const AxisRun& run);

struct Piece {
  Tensor tensor;
  // The index of its first element in the whole.
  Shape corner;
};
// Zeros fill what the pieces, which must not overlap, leave open. They may stick out.
Tensor assemble(const std::vector<Piece>& pieces, const Shape& shape);
Tensor concat(TensorSpan tensors, int axis);

// The same elements in the same order of memory, under another shape and layout.
Tensor reinterpret(const Tensor& x, const Shape& shape, Layout layout);
// The slices along the first axis, each without that axis.
Tensors unstack(const Tensor& x);
// Axis i of the result is axis `order[i]` of `x`.
Tensor transpose(const Tensor& x, const std::vector<int>& order);

}  // namespace tandem
