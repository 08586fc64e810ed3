// Tensors as model files store them, in any of ONNX's plain element types.
#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "runtime/types.h"
#include "tandem/tensor.h"

namespace tandem::imported {

// The numbers are ONNX's, and model files store them.
enum class ElementType : int32_t {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kUint16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kDouble = 11,
  kUint32 = 12,
  kUint64 = 13,
  kBFloat16 = 16,
};

// Throws InputError for the others, such as strings and 8-bit floats.
ElementType element_type(int64_t number);
// Its name in safetensors, such as "F32".
std::string_view format_as(ElementType type);
std::optional<ElementType> element_type_named(std::string_view name);
int64_t size_of(ElementType type);
bool is_float(ElementType type);
inline bool is_integer(ElementType type) { return !is_float(type) && type != ElementType::kBool; }

// While a model runs, its integers are held in f32, which counts exactly this far.
inline constexpr int64_t kLargestInteger = 1 << 24;
inline DType running_type(ElementType type) {
  return type == ElementType::kBool ? DType::kBool : DType::kF32;
}

// Sizes may be 0. Throws InputError for a negative one, or past the limits of rank and size.
int64_t count_elements(const Shape& shape);

struct Array {
  // Takes the bytes over.
  static Array owning(ElementType type, Shape shape, std::string bytes);
  // Converts, and rounds towards zero where `type` is an integer.
  static Array of(const Tensor& tensor, ElementType type);
  static Array of(const std::vector<int64_t>& integers, Shape shape);

  // Throws InputError unless the bytes are as many as the shape needs.
  void check() const;
  std::vector<float> floats() const;
  // Those past the range of an i64 become its ends.
  std::vector<int64_t> integers() const;
  // As `running_type`. It must have elements.
  Tensor tensor(Device device) const;

  ElementType type = ElementType::kFloat;
  Shape shape;
  // Row-major and little-endian. They need not be aligned.
  std::string_view bytes;
  std::shared_ptr<const void> owner;
};

}  // namespace tandem::imported
