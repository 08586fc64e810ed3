#include "runtime/types.h"

#include <fmt/ranges.h>

#include <array>
#include <cmath>

#include "runtime/elements.h"
#include "runtime/error.h"

namespace tandem {
namespace {

// Far above any memory, and low enough that sums of byte sizes cannot overflow.
constexpr int64_t kMaxElements = int64_t{1} << 46;

// The difference between f32's exponent bias and f16's, in an f32's exponent field.
constexpr uint32_t kExponentShift = (127U - 15U) << 23;

struct DTypeFacts {
  std::string_view name;
  int64_t size;
};
constexpr auto kDTypes = std::to_array<DTypeFacts>({
    {"f32", 4},
    {"bf16", 2},
    {"f16", 2},
    {"i64", 8},
    {"u8", 1},
    {"bool", 1},
    {"f64", 8},
    {"i8", 1},
    {"i16", 2},
    {"i32", 4},
    {"u16", 2},
    {"u32", 4},
    {"u64", 8},
});

}  // namespace

TensorType::TensorType(DType dtype, Shape shape, Layout layout)
    : dtype_(dtype), layout_(layout), shape_(std::move(shape)) {
  if (rank() > kMaxRank) {
    fail("shape {} has {} axes, and the limit is {}", format_shape(shape_), rank(), kMaxRank);
  }
  for (const int64_t size : shape_) {
    if (size < 1) fail("shape {} has a size below 1", format_shape(shape_));
    if (size > kMaxElements / elements_) {
      fail<OutOfMemory>("shape {} has more than 2^46 elements", format_shape(shape_));
    }
    elements_ *= size;
  }
  if (rank() < 3 || shape_[1] == 1 || shape_[0] * shape_[1] == elements_) {
    layout_ = Layout::kRowMajor;
  }
}

int64_t TensorType::bytes() const { return elements_ * size_of(dtype_); }

Shape TensorType::strides() const {
  Shape strides(shape_.size());
  int64_t stride = 1;
  const auto place = [&](int axis) {
    strides[axis] = stride;
    stride *= shape_[axis];
  };
  const bool channels_last = layout_ == Layout::kChannelsLast;
  if (channels_last) place(1);
  for (int axis = rank() - 1; axis >= 0; --axis) {
    if (!channels_last || axis != 1) place(axis);
  }
  return strides;
}

std::string to_string(const TensorType& type) {
  return fmt::format("{}{}{}", type.dtype(), format_shape(type.shape()),
                     type.layout() == Layout::kChannelsLast ? "{nhwc}" : "");
}

int64_t size_of(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).size; }

std::string_view format_as(DType dtype) { return kDTypes.at(static_cast<size_t>(dtype)).name; }

std::string format_shape(const Shape& shape) { return fmt::format("[{}]", fmt::join(shape, ",")); }

std::string format_bytes(int64_t bytes) {
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB", "PiB"};
  if (bytes < 1024) return fmt::format("{} B", bytes);
  double value = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return fmt::format("{:.2f} {}", value, kUnits[unit]);
}

Float16::Float16(float value) {
  const float magnitude = std::abs(value);
  const auto wide = std::bit_cast<uint32_t>(magnitude);
  uint32_t narrow = std::isnan(value) ? 0x7e00U : 0x7c00U;
  if (magnitude < 0x1p-14F) {
    // Floats near one half are 2^-24 apart, as subnormals are, so the sum does the rounding.
    narrow = std::bit_cast<uint32_t>(magnitude + 0.5F) - std::bit_cast<uint32_t>(0.5F);
  } else if (magnitude < 0x1p16F) {
    narrow = (wide - kExponentShift + 0xfffU + ((wide >> 13) & 1U)) >> 13;
  }
  bits = static_cast<uint16_t>(narrow | (std::signbit(value) ? 0x8000U : 0U));
}

Float16::operator float() const {
  const uint32_t narrow = bits & 0x7fffU;
  auto magnitude = std::bit_cast<float>((narrow << 13) + kExponentShift);
  if (narrow < 0x400U) magnitude = static_cast<float>(narrow) * 0x1p-24F;
  if (narrow >= 0x7c00U) magnitude = narrow == 0x7c00U ? INFINITY : NAN;
  return (bits & 0x8000U) != 0 ? -magnitude : magnitude;
}

float round_to(float value, DType dtype) {
  if (dtype == DType::kBF16) return static_cast<float>(BFloat16(value));
  if (dtype == DType::kF16) return static_cast<float>(Float16(value));
  return value;
}

double load_element(const void* data, DType dtype, int64_t index) {
  return with_element_type(
      dtype, [&]<class T>(T) { return converted<double>(static_cast<const T*>(data)[index]); });
}

void store_element(void* data, DType dtype, int64_t index, double value) {
  with_element_type(dtype, [&]<class T>(T) { static_cast<T*>(data)[index] = converted<T>(value); });
}

}  // namespace tandem
