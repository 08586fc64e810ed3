#include "integration/verify/sketch.h"

#include <cmath>
#include <numeric>
#include <vector>

#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

uint64_t scramble(uint64_t position) {
  uint64_t bits = (position + 1) * 0x9e3779b97f4a7c15ULL;
  bits = (bits ^ (bits >> 32)) * 0xbf58476d1ce4e5b9ULL;
  return bits >> 32;
}

}  // namespace

Sketch::Sketch(const TensorType& type, const void* data) {
  TANDEM_CHECK(is_float(type.dtype()));
  if (type.dtype() == DType::kF32) {
    add(type, static_cast<const float*>(data));
  } else if (type.dtype() == DType::kF64) {
    add(type, static_cast<const double*>(data));
  } else if (type.dtype() == DType::kF16) {
    add(type, static_cast<const Float16*>(data));
  } else {
    add(type, static_cast<const BFloat16*>(data));
  }
}

Sketch::Sketch(const Tensor& tensor)
    : Sketch({DType::kF32, tensor.shape()}, tensor.values().data()) {}

// Positions count in channels-last order, which is how the large tensors are stored.
template <class Element>
void Sketch::add(const TensorType& type, const Element* data) {
  const bool is_in_order = has_layout(type, Layout::kChannelsLast);
  const int64_t channels = is_in_order ? 1 : type.dim(1);
  const int64_t planes = is_in_order ? 1 : type.dim(0) * channels;
  const int64_t cells = type.elements() / planes;
  // A small tensor is kept whole, so that no two elements can cancel.
  const bool is_small = type.elements() <= kSums;
  for (int64_t plane = 0; plane < planes; ++plane) {
    const int64_t first = plane / channels * cells * channels + plane % channels;
    for (int64_t cell = 0; cell < cells; ++cell) {
      const uint64_t position = first + cell * channels;
      const uint64_t bits = is_small ? 2 * position : scramble(position);
      const double sign = 1 - 2 * static_cast<int>(bits % 2);
      sums_[bits / 2 % kSums] += sign * static_cast<float>(data[plane * cells + cell]);
    }
  }
}

double Sketch::norm() const {
  return std::sqrt(std::inner_product(sums_.begin(), sums_.end(), sums_.begin(), 0.0));
}

Sketch Sketch::operator-(const Sketch& other) const {
  Sketch difference = *this;
  for (int i = 0; i < kSums; ++i) difference.sums_[i] -= other.sums_[i];
  return difference;
}

}  // namespace tandem
