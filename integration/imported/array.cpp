#include "integration/imported/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/tensor_impl.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 40;

constexpr auto kNames = std::to_array<std::pair<ElementType, std::string_view>>({
    {ElementType::kFloat, "F32"},
    {ElementType::kUint8, "U8"},
    {ElementType::kInt8, "I8"},
    {ElementType::kUint16, "U16"},
    {ElementType::kInt16, "I16"},
    {ElementType::kInt32, "I32"},
    {ElementType::kInt64, "I64"},
    {ElementType::kBool, "BOOL"},
    {ElementType::kFloat16, "F16"},
    {ElementType::kDouble, "F64"},
    {ElementType::kUint32, "U32"},
    {ElementType::kUint64, "U64"},
    {ElementType::kBFloat16, "BF16"},
});

// Calls `visit` with a value of the C++ type.
auto with_stored_type(ElementType type, auto&& visit) {
  using enum ElementType;
  if (type == kFloat) return visit(float{});
  if (type == kDouble) return visit(double{});
  if (type == kFloat16) return visit(Float16());
  if (type == kBFloat16) return visit(BFloat16());
  if (type == kInt8) return visit(int8_t{});
  if (type == kInt16) return visit(int16_t{});
  if (type == kInt32) return visit(int32_t{});
  if (type == kInt64) return visit(int64_t{});
  if (type == kUint16) return visit(uint16_t{});
  if (type == kUint32) return visit(uint32_t{});
  if (type == kUint64) return visit(uint64_t{});
  return visit(uint8_t{});
}

template <class To, class From>
To converted(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_class_v<From>) {
    return converted<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    if (std::isnan(value)) return 0;
    if (value >= static_cast<From>(Limits::max())) return Limits::max();
    return value <= static_cast<From>(Limits::min()) ? Limits::min() : static_cast<To>(value);
  } else if constexpr (std::is_same_v<To, int64_t> && std::is_same_v<From, uint64_t>) {
    return static_cast<To>(std::min<From>(value, Limits::max()));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): these bytes are numbers.
  }
}

template <class To>
std::vector<To> elements_as(const Array& array) {
  return with_stored_type(array.type, [&]<class From>(From) {
    std::vector<To> values(array.bytes.size() / sizeof(From));
    for (size_t i = 0; i < values.size(); ++i) {
      From stored;
      std::memcpy(&stored, &array.bytes[i * sizeof(From)], sizeof(From));
      values[i] = converted<To>(stored);
    }
    return values;
  });
}

template <class T>
std::string bytes_of(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

}  // namespace

ElementType element_type(int64_t number) {
  for (const auto& [type, name] : kNames) {
    if (static_cast<int64_t>(type) == number) return type;
  }
  fail(
      "ONNX's element type {} is not supported: only floats and integers of 8 to 64 bits are, "
      "and bool, but no 8-bit floats",
      number);
}

std::string_view format_as(ElementType type) {
  return std::ranges::find(kNames, type, [](const auto& entry) { return entry.first; })->second;
}

std::optional<ElementType> element_type_named(std::string_view name) {
  for (const auto& [type, known] : kNames) {
    if (known == name) return type;
  }
  return std::nullopt;
}

int64_t size_of(ElementType type) {
  return with_stored_type(type, [](auto value) -> int64_t { return sizeof value; });
}

bool is_float(ElementType type) {
  return with_stored_type(type, []<class T>(T) { return !std::is_integral_v<T>; });
}

int64_t count_elements(const Shape& shape) {
  if (shape.size() > TensorType::kMaxRank) {
    fail("a shape has {} axes, and the limit is {}", shape.size(), TensorType::kMaxRank);
  }
  int64_t reach = 1;
  for (const int64_t size : shape) {
    if (size < 0) fail("the shape {} has a negative size", format_shape(shape));
    if (size > kMostElements / reach)
      fail("the shape {} has more than 2^40 elements", format_shape(shape));
    reach *= std::max<int64_t>(size, 1);
  }
  return std::ranges::count(shape, 0) > 0 ? 0 : reach;
}

Array Array::owning(ElementType type, Shape shape, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {type, std::move(shape), *owner, owner};
}

Array Array::of(const Tensor& tensor, ElementType type) {
  const TensorType& held = tensor.type();
  TANDEM_CHECK(held.dtype() != DType::kBF16 && held.dtype() != DType::kF16);
  const ElementType own = held.dtype() == DType::kF32   ? ElementType::kFloat
                          : held.dtype() == DType::kI64 ? ElementType::kInt64
                                                        : ElementType::kBool;
  std::string bytes(held.bytes(), '\0');
  // `to_memory` refuses inside a trace, where constants are read too.
  tensor.device().backend().stream().download(bytes.data(), buffer_of(tensor)->data(),
                                              held.bytes());
  if (held.layout() != Layout::kRowMajor) {
    const int64_t size = size_of(own);
    for_each_element(held, [&, stored = bytes](int64_t position, int64_t offset) {
      std::memcpy(&bytes[position * size], &stored[offset * size], size);
    });
  }
  Array same = owning(own, held.shape(), std::move(bytes));
  if (type == own) return same;
  return with_stored_type(
      type, [&]<class T>(T) { return owning(type, same.shape, bytes_of(elements_as<T>(same))); });
}

Array Array::of(const std::vector<int64_t>& integers, Shape shape) {
  return owning(ElementType::kInt64, std::move(shape), bytes_of(integers));
}

void Array::check() const {
  if (const int64_t needed = count_elements(shape) * size_of(type); needed != bytes.size()) {
    fail("{}{} needs {} bytes, and has {}", type, format_shape(shape), needed, bytes.size());
  }
}

std::vector<float> Array::floats() const { return elements_as<float>(*this); }
std::vector<int64_t> Array::integers() const { return elements_as<int64_t>(*this); }

Tensor Array::tensor(Device device) const {
  const TensorType wanted(running_type(type), shape);
  return type == ElementType::kFloat ? Tensor::from_memory(wanted, bytes.data(), device)
                                     : Tensor::from_values(wanted, floats(), device);
}

}  // namespace tandem::imported
