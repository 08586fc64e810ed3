#include "integration/importers/array.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

#include "ops/core/storage.h"
#include "ops/loops/scalar.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

constexpr int64_t kMostElements = int64_t{1} << 40;

constexpr auto kOnnxNumbers = std::to_array<std::pair<DType, int32_t>>({
    {DType::kF32, 1},
    {DType::kU8, 2},
    {DType::kI8, 3},
    {DType::kU16, 4},
    {DType::kI16, 5},
    {DType::kI32, 6},
    {DType::kI64, 7},
    {DType::kBool, 9},
    {DType::kF16, 10},
    {DType::kF64, 11},
    {DType::kU32, 12},
    {DType::kU64, 13},
    {DType::kBF16, 16},
});

template <class T>
std::vector<T> elements_as(const Array& array, DType type) {
  std::vector<T> values(array.size());
  convert_elements(array.bytes.data(), array.type, values.data(), type, array.size());
  return values;
}

}  // namespace

DType type_of_onnx(int64_t number) {
  for (const auto& [type, known] : kOnnxNumbers) {
    if (known == number) return type;
  }
  fail(
      "ONNX's element type {} is not supported: only floats and integers of 8 to 64 bits are, "
      "and bool, but no 8-bit floats",
      number);
}

int32_t onnx_number(DType type) {
  return std::ranges::find(kOnnxNumbers, type, &std::pair<DType, int32_t>::first)->second;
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

Array Array::owning(DType type, Shape shape, std::string bytes) {
  const auto owner = std::make_shared<const std::string>(std::move(bytes));
  return {type, std::move(shape), *owner, owner};
}

Array Array::of(const Tensor& tensor) {
  const TensorType& held = tensor.type();
  std::string bytes(held.bytes(), '\0');
  // `to_memory` refuses inside a trace, where constants are read too.
  tensor.device().backend().stream().download(bytes.data(), dense_values(tensor)->data(),
                                              held.bytes());
  if (held.layout() != Layout::kRowMajor) {
    const int64_t size = size_of(held.dtype());
    for_each_element(held, [&, stored = bytes](int64_t position, int64_t offset) {
      std::memcpy(&bytes[position * size], &stored[offset * size], size);
    });
  }
  return owning(held.dtype(), held.shape(), std::move(bytes));
}

void Array::check() const {
  if (const int64_t needed = count_elements(shape) * size_of(type); needed != bytes.size()) {
    fail("{}{} needs {} bytes, and has {}", type, format_shape(shape), needed, bytes.size());
  }
}

Array Array::to(DType other) const {
  if (other == type) return *this;
  std::string result(size() * size_of(other), '\0');
  convert_elements(bytes.data(), type, result.data(), other, size());
  return owning(other, shape, std::move(result));
}

std::vector<float> Array::floats() const { return elements_as<float>(*this, DType::kF32); }

std::vector<int64_t> Array::integers() const {
  std::vector<int64_t> values = elements_as<int64_t>(*this, DType::kI64);
  if (type == DType::kU64)
    std::ranges::replace_if(values, [](int64_t v) { return v < 0; }, INT64_MAX);
  return values;
}

Tensor Array::tensor(Device device) const {
  const Array held = to(scalar_type(type));
  return Tensor::from_memory({held.type, shape}, held.bytes.data(), device);
}

}  // namespace tandem::imported
