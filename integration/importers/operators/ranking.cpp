// The operators that find the largest or the smallest values along an axis.
#include "ops/defs/ranking.h"

#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/loss.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

// The first input, in a form where the values that are sought are the largest.
Tensor sought(const Call& call, bool is_largest) {
  const DType type = call.input(0).type();
  const Tensor x = is_float(type) || type == DType::kU64 ? call.operand(0).detach()
                                                         : cast(call.operand(0), DType::kI64);
  return is_largest ? x : mirrored(x);
}

template <bool kIsLargest>
Values place_of_extreme(const Call& call) {
  const int axis = axis_of(call.integer("axis", 0), call.input(0).rank());
  const Tensor places = argmax(sought(call, kIsLargest), axis, call.flag("select_last_index"));
  Shape shape = places.shape();
  if (!call.flag("keepdims", true)) shape.erase(shape.begin() + axis);
  return {{reshape(places, shape), DType::kI64}};
}

Values top_k(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const int rank = call.input(0).rank();
  const int axis = axis_of(call.integer("axis", -1), rank);
  const Shape k = call.sizes("k", 1);
  require_count("k", k.size(), 1);
  if (k[0] < 1 || k[0] > shape[axis]) fail("k is {}, but must be from 1 to {}", k[0], shape[axis]);
  const Tensor rows = class_rows(sought(call, call.flag("largest", true)), axis);
  const Tensor columns = top_columns(rows, k[0]);

  const auto in_place = [&](const Tensor& of_rows) {
    Shape moved = shape;
    moved.erase(moved.begin() + axis);
    moved.push_back(k[0]);
    std::vector<int> order = axes_of(all_axes(rank), rank);
    std::rotate(order.begin() + axis, order.end() - 1, order.end());
    return transpose(reshape(of_rows, moved), order);
  };
  Values results{{}, {in_place(columns), DType::kI64}};
  if (call.wants(0)) {
    const Tensor places = columns + counter(call, 2, 0, rows.dim(0), rows.dim(1));
    results[0] = {in_place(gather(reshape(class_rows(call.operand(0), axis), {-1}), places, 0)),
                  call.input(0).type()};
  }
  return results;
}

}  // namespace

Operators ranking_operators() {
  return {
      {.name = "ArgMax", .run = place_of_extreme<true>, .keeps_apart = beside_own_axis<0>},
      {.name = "ArgMin", .run = place_of_extreme<false>, .keeps_apart = beside_own_axis<0>},
      {.name = "TopK", .run = top_k, .deciding = operands(1), .keeps_apart = beside_own_axis<-1>}};
}

}  // namespace tandem::imported
