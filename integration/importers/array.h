// Tensors as model files store them, in any of ONNX's plain element types.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/number.h"
#include "tandem/tensor.h"

namespace tandem::imported {

// Throws InputError for the other types, such as strings and 8-bit floats.
DType type_of_onnx(int64_t number);
int32_t onnx_number(DType type);

// Sizes may be 0. Throws InputError for a negative one, or past the limits of rank and size.
int64_t count_elements(const Shape& shape);

struct Array {
  // Takes the bytes over.
  static Array owning(DType type, Shape shape, std::string bytes);
  static Array of(const Tensor& tensor);
  template <class T = int64_t>
  static Array of(const std::vector<T>& values, Shape shape, DType type = DType::kI64) {
    return owning(type, std::move(shape),
                  {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)});
  }

  // Throws InputError unless the bytes are as many as the shape needs.
  void check() const;

  Array to(DType other) const;
  int64_t size() const { return std::ssize(bytes) / size_of(type); }
  Number at(int64_t index) const { return Number::at(bytes.data(), type, index); }
  std::vector<float> floats() const;
  // Those past the range of an i64 become its largest.
  std::vector<int64_t> integers() const;
  // A model's 16-bit floats run as f32. It must have elements.
  Tensor tensor(Device device) const;

  DType type = DType::kF32;
  Shape shape;
  // Row-major and little-endian. They need not be aligned.
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

}  // namespace tandem::imported
