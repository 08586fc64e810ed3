#include "integration/imported/operators/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

namespace tandem::imported {

const Value& Call::input(size_t number) const {
  if (!has_input(number)) fail("input {} is missing", number);
  return inputs_[number];
}

Tensor Call::constant(Shape shape, const std::vector<float>& values) const {
  return Tensor::from_values({DType::kF32, std::move(shape)}, values, device());
}

const Attribute* Call::attribute(std::string_view name) const {
  const auto found = node_.attributes.find(name);
  return found == node_.attributes.end() ? nullptr : &found->second;
}

int64_t Call::integer(std::string_view name, std::optional<int64_t> fallback) const {
  const Shape values = sizes(name, {}, fallback ? std::optional(Shape{*fallback}) : std::nullopt);
  require_count(name, values.size(), 1);
  return values[0];
}

float Call::number(std::string_view name, float fallback) const {
  const Attribute* given = attribute(name);
  if (given == nullptr) return fallback;
  require_count(name, given->numbers.size(), 1);
  return given->numbers[0];
}

std::string_view Call::choice(std::string_view name,
                              std::initializer_list<std::string_view> choices) const {
  const Attribute* given = attribute(name);
  if (given == nullptr || given->text.empty()) return *choices.begin();
  if (std::ranges::count(choices, given->text) == 0) {
    fail("{} is {:?}, but must be one of {}", name, given->text,
         fmt::join(choices.begin(), choices.end(), ", "));
  }
  return given->text;
}

Array Call::known_input(size_t number) const {
  if (!input(number).is_constant()) fail("input {} must be known before the model runs", number);
  return input(number).array();
}

std::optional<Shape> Call::integers(std::string_view name, std::optional<size_t> input) const {
  if (const Attribute* given = attribute(name)) return given->integers;
  if (!input || !has_input(*input)) return std::nullopt;
  return known_input(*input).integers();
}

std::optional<std::vector<float>> Call::numbers(std::string_view name, size_t input) const {
  if (const Attribute* given = attribute(name)) return given->numbers;
  if (!has_input(input) || inputs_[input].is_empty()) return std::nullopt;
  return known_input(input).floats();
}

Shape Call::sizes(std::string_view name, std::optional<size_t> input,
                  std::optional<Shape> fallback) const {
  std::optional<Shape> values = integers(name, input);
  if (!values) values = std::move(fallback);
  if (!values) fail("{} is missing", name);
  for (const int64_t value : *values) {
    if (value < INT32_MIN || value > INT32_MAX)
      fail("{} holds {}, which is past the limit of 2^31", name, value);
  }
  return *std::move(values);
}

int axis_of(int64_t axis, int rank) {
  if (axis < -rank || axis >= rank) fail("there is no axis {} among {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

std::vector<int> axes_of(const Shape& axes, int rank) {
  std::vector<int> result;
  for (const int64_t axis : axes) {
    if (std::ranges::count(result, axis_of(axis, rank)) > 0) fail("axis {} is named twice", axis);
    result.push_back(axis_of(axis, rank));
  }
  return result;
}

Shape all_axes(int rank) {
  Shape axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

void require_count(std::string_view what, size_t count, size_t wanted) {
  if (count != wanted) fail("{} has {} values, but needs {}", what, count, wanted);
}

int64_t elements_of(const Shape& shape, int begin, int end) {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, int64_t{1}, std::multiplies());
}

void require_small(int64_t count) {
  if (count > kLargestInteger)
    fail("it would need a table of {} values, and the limit is 2^24", count);
}

}  // namespace tandem::imported
