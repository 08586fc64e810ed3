// The operators that read and write at indices which the model may compute.
#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

Values gather_of(const Call& call) {
  const Value& table = call.input(0);
  const int axis = axis_of(call.integer("axis", 0), table.rank());
  call.require_indices(call.input(1), table.shape()[axis]);
  const Tensor indices = call.operand(1);
  const Tensor picked = gather(call.operand(0), indices, axis);
  if (call.attribute(kPaddingRow) == nullptr || !picked.requires_grad()) return call.result(picked);
  Shape rows = indices.shape();
  rows.resize(picked.shape().size(), 1);
  const Tensor is_padding = equal(indices, scalar_like(call.integer(kPaddingRow), indices));
  return call.result(where(reshape(is_padding, rows), picked.detach(), picked));
}

// Checks the indices, and gives them as i64 that count from the front.
Tensor from_front(const Call& call, const Value& given, int64_t size) {
  call.require_indices(given, size);
  const Tensor indices = cast(given.on(call.device()), DType::kI64);
  return where(greater(scalar_like(0, indices), indices), indices + scalar_like(size, indices),
               indices);
}

// For each index along the attribute's axis, the number of its element in the whole table.
Tensor element_places(const Call& call) {
  const Value& table = call.input(0);
  const Shape& shape = call.input(1).shape();
  const int axis = axis_of(call.integer("axis", 0), table.rank());
  require_count("the indices' shape", shape.size(), table.rank());
  const auto stride = [&](int of) { return elements_of(table.shape(), of + 1, table.rank()); };
  Tensor places = from_front(call, call.input(1), table.shape()[axis]);
  places = places * scalar_like(stride(axis), places);
  for (int other = 0; other < table.rank(); ++other) {
    if (other == axis) continue;
    if (shape[other] > table.shape()[other])
      fail("the indices {} are larger than {}", format_shape(shape), format_shape(table.shape()));
    places = places + counter(call, table.rank(), other, shape[other], stride(other));
  }
  return places;
}

// What indices with a coordinate for each of the table's first axes name.
struct NamedRows {
  // With those axes as one.
  Shape table;
  Tensor places;
};

NamedRows named_rows(const Call& call) {
  const Shape& table = call.input(0).shape();
  const Tensor indices = call.operand(1);
  const int rank = indices.type().rank();
  const int batches = axis_of(call.integer("batch_dims", 0), rank);
  if (batches + indices.shape().back() > table.size() ||
      !std::equal(table.begin(), table.begin() + batches, indices.shape().begin())) {
    fail("the indices {} do not suit {}", format_shape(indices.shape()), format_shape(table));
  }
  const int picked = batches + static_cast<int>(indices.shape().back());
  Tensor places = full({DType::kI64, {}}, 0, call.device());
  for (int axis = 0; axis < picked; ++axis) {
    const auto column = [&] {
      const Value part(slice(indices, -1, {axis - batches, 1}), call.input(1).type());
      return from_front(call, call.is_folded() ? part.as_constant() : part, table[axis]);
    };
    places = places * scalar_like(table[axis], places) +
             (axis < batches ? counter(call, rank, axis, table[axis]) : column());
  }
  Shape rows(table.begin() + picked - 1, table.end());
  rows[0] = elements_of(table, 0, picked);
  return {rows, reshape(places, {indices.shape().begin(), indices.shape().end() - 1})};
}

Values gather_elements(const Call& call) {
  const Tensor places = element_places(call);
  return call.result(gather(reshape(call.operand(0), {-1}), places, 0));
}

Values gather_nd(const Call& call) {
  const auto [table, places] = named_rows(call);
  return call.result(gather(reshape(call.operand(0), table), places, 0));
}

// Writes that input into the first, which is taken as so many rows.
Values write_rows(const Call& call, size_t updates, int64_t rows, const Tensor& places) {
  if (call.input(updates).type() != call.input(0).type())
    fail("its data and its updates must have one type");
  const std::string_view how = call.choice("reduction", {"none", "add", "mul", "max", "min"});
  const Merge merge = how == "none"  ? Merge::kReplace
                      : how == "add" ? Merge::kAdd
                      : how == "mul" ? Merge::kMul
                      : how == "max" ? Merge::kMax
                                     : Merge::kMin;
  const Tensor table = reshape(call.operand(0), {rows, -1});
  const Tensor values = reshape(call.operand(updates), {-1, table.dim(1)});
  return call.result(
      reshape(scatter_rows(table, reshape(places, {-1}), values, merge), call.input(0).shape()));
}

Values scatter_elements(const Call& call) {
  require_shape("the tensor of updates", call.input(2), call.input(1).shape());
  if (call.input(1).is_empty()) return {call.input(0)};
  return write_rows(call, 2, count_elements(call.input(0).shape()), element_places(call));
}

Values scatter_nd(const Call& call) {
  if (call.input(2).is_empty()) return {call.input(0)};
  const auto [table, places] = named_rows(call);
  Shape updates = places.shape();
  updates.insert(updates.end(), table.begin() + 1, table.end());
  require_shape("the tensor of updates", call.input(2), updates);
  return write_rows(call, 2, table[0], places);
}

// Writes a run along one axis, from a start for each sample.
Values scatter_run(const Call& call) {
  Shape shape = call.input(0).shape();
  const int axis = axis_of(call.integer("axis", -2), call.input(0).rank());
  require_count("the update's shape", call.input(1).shape().size(), shape.size());
  const int64_t room = std::exchange(shape[axis], call.input(1).shape()[axis]);
  require_shape("the update", call.input(1), shape);
  if (axis == 0 || shape[axis] > room) fail("axis {} cannot take the update", axis);
  Tensor along = counter(call, 3, 2, shape[axis]);
  if (call.has_input(2)) {
    const bool wraps = call.choice("mode", {"linear", "circular"}) == "circular";
    require_shape("the list of starts", call.input(2), {shape[0]});
    call.require_within(call.input(2), 0, wraps ? INT32_MAX : room - shape[axis],
                        {"the start ", " is outside the cache"});
    along = along + reshape(cast(call.operand(2), DType::kI64), {-1, 1, 1});
    along = remainder(along, scalar_like(room, along));
  }
  const int64_t runs = elements_of(shape, 0, axis);
  const Tensor first = reshape(counter(call, 1, 0, runs, room), {shape[0], -1, 1});
  return write_rows(call, 1, runs * room, first + along);
}

Values one_hot(const Call& call) {
  const Shape depth = call.sizes("depth", 1);
  require_count("depth", depth.size(), 1);
  require_shape("the pair of values", call.input(2), {2});
  Shape shape = call.input(0).shape();
  const int rank = call.input(0).rank() + 1;
  const int axis = axis_of(call.integer("axis", -1), rank);
  shape.insert(shape.begin() + axis, 1);
  const Tensor given = reshape(cast(call.operand(0), DType::kI64), shape);
  const Tensor numbers = counter(call, rank, axis, count_elements(depth));
  Tensor is_hot = equal(given, numbers);
  if (call.opset() >= 11)
    is_hot = logical_or(is_hot, equal(given + scalar_like(depth[0], given), numbers));
  const Tensors values = unstack(call.operand(2));
  return {{where(is_hot, values[1], values[0]), call.input(2).type()}};
}

}  // namespace

Tensor counter(const Call& call, int rank, int axis, int64_t size, int64_t step) {
  require_small(size);
  Shape shape(rank, 1);
  shape[axis] = size;
  Shape values(size);
  for (int64_t i = 0; i < size; ++i) values[i] = i * step;
  return call.integer_table(shape, values);
}

Tensor pick(const Call& call, const Tensor& x, int axis, int64_t count,
            const std::function<int64_t(int64_t)>& entry) {
  require_small(count_elements({count}));
  Shape indices(count);
  for (int64_t place = 0; place < count; ++place) indices[place] = entry(place);
  return gather(x, call.integer_table({count}, indices), axis);
}

Operators picking_operators() {
  return {{.name = "Gather", .run = gather_of, .learned = operands(0)},
          {"GatherElements", gather_elements},
          {"GatherND", gather_nd},
          {"OneHot", one_hot, operands(1)},
          {"Scatter", scatter_elements},
          {"ScatterElements", scatter_elements},
          {"ScatterND", scatter_nd},
          {"TensorScatter", scatter_run}};
}

}  // namespace tandem::imported
