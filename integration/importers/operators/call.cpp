#include "integration/importers/operators/call.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/defs/elemwise.h"
#include "runtime/random.h"

namespace tandem::imported {
namespace {

// Whether a sum of two such constants would be infinite in the type. Only one with no axes matters,
// since any other widens what it meets.
bool is_near_limit(const Value& value, DType narrow) {
  if (!value.defined() || !value.is_constant() || value.rank() > 0) return false;
  const auto number = value.array().at(0).as<double>();
  return std::isfinite(number) && std::isinf(Number(narrow, 2 * number).as<float>());
}

}  // namespace

const Value& Call::input(size_t number) const {
  if (!has_input(number)) fail("input {} is missing", number);
  if (!inputs_[number].pieces().empty())
    fail("input {} is a sequence, which only SequenceAt can take", number);
  return inputs_[number];
}

const Values& Call::sequence(size_t number) const {
  if (!has_input(number) || inputs_[number].pieces().empty())
    fail("input {} must be a sequence from SplitToSequence", number);
  return inputs_[number].pieces();
}

Tensor Call::wide_operand(size_t number) const {
  return cast(operand(number), scalar_type(input(number).type()));
}

Tensors Call::operands() const {
  Tensors tensors;
  for (size_t i = 0; i < input_count(); ++i)
    tensors.push_back(has_input(i) ? operand(i) : Tensor());
  for (size_t i = 0; i < input_count(); ++i) {
    if (!has_input(i) || !input(i).is_narrowed()) continue;
    const auto overflows = [&](const Value& other) {
      return is_near_limit(other, tensors[i].dtype());
    };
    if (std::ranges::any_of(inputs_, overflows)) tensors[i] = cast(tensors[i], DType::kF32);
  }
  return tensors;
}

Tensor Call::integer_table(Shape shape, const Shape& values) const {
  return Array::of(values, std::move(shape)).tensor(device());
}

Tensor Call::number_table(Shape shape, const std::vector<double>& values) const {
  const DType type =
      size_of(input(0).type()) > 2 && input(0).type() != DType::kF32 ? DType::kF64 : DType::kF32;
  return Array::of(values, std::move(shape), DType::kF64).to(type).tensor(device());
}

uint32_t Call::seed(uint64_t stream) const {
  Random random{surroundings_.seed, static_cast<uint64_t>(node_.outputs[0])};
  for (uint64_t skipped = 0; skipped < stream; ++skipped) random.bits();
  return static_cast<uint32_t>(random.bits());
}

void Call::require_within(const Value& integers, int64_t lowest, int64_t highest,
                          const FaultFlag::Message& message) const {
  if (!is_integer(integers.type()))
    fail("its indices are {}, but must be integers", integers.type());
  const auto& [before, after] = message;
  if (!integers.is_constant()) {
    return surroundings_.faults->require_within(
        integers.tensor(), lowest, highest,
        {fmt::format("{}: {}", surroundings_.network->describe(node_), before), after});
  }
  for (const int64_t value : integers.array().integers()) {
    if (value < lowest || value > highest) fail("{}{}{}", before, value, after);
  }
}

void Call::require_indices(const Value& indices, int64_t size) const {
  require_within(indices, -size, size - 1,
                 {"the index ", fmt::format(" is outside an axis of size {}", size)});
}

void Call::require_nonzero(size_t divisor) const {
  constexpr std::string_view kProblem = "an integer cannot be divided by 0";
  if (!input(divisor).is_constant()) {
    return surroundings_.faults->require_within(
        equal(operand(divisor), scalar_like(0, operand(divisor))), 0, 0,
        {fmt::format("{}: {}", surroundings_.network->describe(node_), kProblem), ""});
  }
  if (std::ranges::count(input(divisor).array().integers(), 0) > 0) fail("{}", kProblem);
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

std::optional<Number> Call::one_number(std::string_view name, size_t input) const {
  if (attribute(name) != nullptr) return number(name, 0);
  if (!has_input(input) || inputs_[input].is_empty()) return std::nullopt;
  const Array array = known_input(input);
  require_count(name, array.size(), 1);
  return array.at(0);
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

void require_shape(std::string_view what, const Value& value, const Shape& wanted) {
  if (value.shape() != wanted)
    fail("{} is {}, but must be {}", what, format_shape(value.shape()), format_shape(wanted));
}

void require_count(std::string_view what, size_t count, size_t wanted) {
  if (count != wanted) fail("{} has {} values, but needs {}", what, count, wanted);
}

int64_t elements_of(const Shape& shape, int begin, int end) {
  return std::accumulate(shape.begin() + begin, shape.begin() + end, int64_t{1}, std::multiplies());
}

void require_small(int64_t count) {
  if (count > kMostConstantElements)
    fail("it would need a table of {} values, and the limit is 2^28", count);
}

}  // namespace tandem::imported
