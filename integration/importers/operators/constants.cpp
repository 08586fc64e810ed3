// The operators whose results are always known before the model runs.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "integration/importers/operators/table.h"
#include "ops/defs/convert.h"

namespace tandem::imported {
namespace {

Values constant(const Call& call) {
  require_count("the list of attributes", call.node().attributes.size(), 1);
  const auto& [name, given] = *call.node().attributes.begin();
  if (given.array) return {Value::constant(*given.array)};
  if (!name.starts_with("value_int") && !name.starts_with("value_float"))
    fail("{:?} is not supported", name);
  const Shape shape(name.ends_with('s') ? 1 : 0,
                    std::ssize(given.integers) + std::ssize(given.numbers));
  const Array array = name.starts_with("value_int") ? Array::of(given.integers, shape)
                                                    : Array::of(given.numbers, shape, DType::kF32);
  array.check();
  return {Value::constant(array)};
}

Values constant_of_shape(const Call& call) {
  const Attribute* given = call.attribute("value");
  const Value value = given != nullptr && given->array ? Value::constant(*given->array)
                                                       : Value(full({}, 0), DType::kF32);
  const Shape shape = call.sizes("shape", 0);
  if (count_elements(shape) == 0) return {Value::empty(value.type(), shape)};
  return {Value(broadcast_to(reshape(value.tensor(), {}), shape), value.type())};
}

Values shape_of(const Call& call) {
  const Shape& shape = call.input(0).shape();
  const int64_t rank = std::ssize(shape);
  const auto place = [&](int64_t axis) {
    return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank);
  };
  const int64_t start = place(call.integer("start", 0));
  const std::optional<Shape> given = call.integers("end");
  const int64_t end = given && !given->empty() ? std::max(start, place(given->front())) : rank;
  return {Value::constant(Array::of({shape.begin() + start, shape.begin() + end}, {end - start}))};
}

Values size(const Call& call) {
  return {Value::constant(Array::of({count_elements(call.input(0).shape())}, {}))};
}

// As in ONNX Runtime, the span is taken in the operands' type, and its quotient in f64.
double count_in_range(Number start, Number limit, Number step) {
  if (is_integer(start.dtype())) {
    const auto [low, high] = std::minmax({start.as<int64_t>(), limit.as<int64_t>()});
    const auto stride = step.as<int64_t>();
    if (low == high || (stride > 0) != (low == start.as<int64_t>())) return 0;
    const uint64_t span = static_cast<uint64_t>(high) - static_cast<uint64_t>(low);
    const uint64_t steps = (span - 1) / (stride > 0 ? stride : 0 - step.as<uint64_t>()) + 1;
    return static_cast<double>(steps);
  }
  const Number span(start.dtype(), limit.as<double>() - start.as<double>());
  return std::max(std::ceil(span.as<double>() / step.as<double>()), 0.0);
}

Values range(const Call& call) {
  if (!call.is_folded()) fail("its operands must be known before the model runs");
  const DType type = call.input(0).type();
  const auto operand = [&](size_t input) {
    require_count("an operand", count_elements(call.input(input).shape()), 1);
    return call.input(input).array().at(0).to(type);
  };
  const Number start = operand(0);
  const Number step = operand(2);
  if (step.as<double>() == 0) fail("its step is 0");
  const double count = count_in_range(start, operand(1), step);
  if (!(count <= kMostConstantElements))
    fail("it would have {} values, and the limit is 2^28", count);
  if (count == 0) return {Value::empty(type, Shape(1))};
  Shape places(static_cast<size_t>(count));
  std::iota(places.begin(), places.end(), 0);
  const DType wide = is_float(type) ? DType::kF64 : DType::kI64;
  const Tensor steps = cast(call.integer_table({std::ssize(places)}, places), wide);
  return call.result(steps * filled({wide, {}}, step, {}) + filled({wide, {}}, start, {}));
}

}  // namespace

Operators constant_operators() {
  return {{"Constant", constant},
          {"ConstantOfShape", constant_of_shape, operands(0)},
          {"Range", range, operands(0, 1, 2)},
          {.name = "Shape", .run = shape_of, .unread = operands(0)},
          {.name = "Size", .run = size, .unread = operands(0)}};
}

}  // namespace tandem::imported
