// The operators whose results are always known before the model runs.
#include <algorithm>
#include <cmath>

#include "integration/imported/operators/table.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

Values constant(const Call& call) {
  require_count("the list of attributes", call.node().attributes.size(), 1);
  const auto& [name, given] = *call.node().attributes.begin();
  if (given.array) return {Value::constant(*given.array)};
  const int64_t count = std::ssize(given.integers) + std::ssize(given.numbers);
  const Shape shape(name.ends_with('s') ? 1 : 0, count);
  const auto* floats = reinterpret_cast<const char*>(given.numbers.data());
  const Array array =
      name.starts_with("value_int")
          ? Array::of(given.integers, shape)
          : Array{ElementType::kFloat, shape, {floats, given.numbers.size() * sizeof(float)}};
  if (!name.starts_with("value_int") && !name.starts_with("value_float"))
    fail("{:?} is not supported", name);
  array.check();
  return {Value::constant(array)};
}

Values constant_of_shape(const Call& call) {
  const Attribute* given = call.attribute("value");
  const Value value = given != nullptr && given->array ? Value::constant(*given->array)
                                                       : Value(call.scalar(0), ElementType::kFloat);
  const Shape shape = call.sizes("shape", 0);
  if (count_elements(shape) == 0) return {Value::empty(value.type(), shape)};
  return {Value(spread(reshape(value.tensor(), {}), shape), value.type())};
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

Values range(const Call& call) {
  if (!call.is_folded()) fail("its operands must be known before the model runs");
  const ElementType type = call.input(0).type();
  const auto operand = [&](size_t input) -> double {
    require_count("an operand", count_elements(call.input(input).shape()), 1);
    if (is_float(type)) return call.input(input).array().floats()[0];
    return static_cast<double>(call.input(input).array().integers()[0]);
  };
  const double start = operand(0);
  const double step = operand(2);
  const double steps = std::max(std::ceil((operand(1) - start) / step), 0.0);
  if (!(steps <= kLargestInteger)) fail("it would have {} values, and the limit is 2^24", steps);
  if (steps == 0) return {Value::empty(type, Shape(1))};
  std::vector<double> values(static_cast<size_t>(steps));
  for (size_t i = 0; i < values.size(); ++i) values[i] = start + static_cast<double>(i) * step;
  const Array array{ElementType::kDouble,
                    {std::ssize(values)},
                    {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(double)}};

  return {Value(
      Value::constant(is_float(type) ? array : Array::of(array.integers(), array.shape)).tensor(),
      type)};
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
