#include "tandem/borrow.h"

#include <algorithm>
#include <numeric>

#include "ops/core/op.h"
#include "ops/core/storage.h"

namespace tandem {
namespace {

// Past this, offsets in bytes could overflow.
constexpr int64_t kLongestReach = int64_t{1} << 48;

// The stride along an axis of size 1 means nothing.
bool has_strides(const TensorType& type, const Shape& strides) {
  const Shape own = type.strides();
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.dim(axis) > 1 && own[axis] != strides[axis]) return false;
  }
  return true;
}

// Also true of a few layouts whose axes only interleave.
bool may_overlap(const Shape& shape, const Shape& strides) {
  std::vector<size_t> order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t axis) { return std::abs(strides[axis]); });
  int64_t reach = 0;
  for (const size_t axis : order) {
    if (shape[axis] == 1) continue;
    if (std::abs(strides[axis]) <= reach) return true;
    reach += (shape[axis] - 1) * std::abs(strides[axis]);
  }
  return false;
}

}  // namespace

Tensor borrow(const TensorType& type, void* data, BorrowOptions options) {
  const int64_t size = size_of(type.dtype());
  const auto address = reinterpret_cast<intptr_t>(data);
  if (data == nullptr || address % size != 0)
    fail("borrow: {} needs an address that is a multiple of {}, and not null", type, size);
  const Shape strides = options.strides.empty() ? type.strides() : options.strides;
  if (std::ssize(strides) != type.rank())
    fail("borrow: {} needs {} strides, but got {}", type, type.rank(), strides.size());

  const int64_t alignment = std::max(target_of(options.device).least_alignment, size);
  const auto lend = [&](const TensorType& as, int64_t first, int64_t count, Loan loan) {
    auto buffer = std::make_shared<Buffer>(options.device, count * size,
                                           static_cast<std::byte*>(data) + first * size,
                                           std::move(options.owner));
    return make_tensor({.type = as,
                        .device = options.device,
                        .buffer = std::move(buffer),
                        .loan = std::make_shared<const Loan>(std::move(loan))});
  };
  Types layouts{type.with(Layout::kRowMajor)};
  if (type.rank() == 4) layouts.push_back(type.with(Layout::kChannelsLast));
  for (const TensorType& dense : layouts) {
    if (address % alignment == 0 && has_strides(dense, strides))
      return lend(dense, 0, type.elements(), {.is_writable = !options.is_read_only});
  }

  int64_t lowest = 0;
  int64_t highest = 0;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const int64_t limit = kLongestReach / type.dim(axis);
    if (strides[axis] > limit || strides[axis] < -limit)
      fail("borrow: the strides {} reach further than any memory", strides);
    (strides[axis] < 0 ? lowest : highest) += (type.dim(axis) - 1) * strides[axis];
  }
  // Kernels count from an aligned address, though they touch nothing before the first element.
  lowest -= (address + lowest * size) % alignment / size;
  return lend(type, lowest, highest - lowest + 1,
              {strides, -lowest, !options.is_read_only && !may_overlap(type.shape(), strides)});
}

}  // namespace tandem
