#include "graph/passes/boxes.h"

#include <algorithm>

namespace tandem {
namespace {

// Its least and greatest place in the target, modulo `period`. Empty if it wraps round.
std::optional<std::pair<int64_t, int64_t>> span_within(const Box& box, int64_t period) {
  const int64_t first = box.to.offset % period;
  int64_t last = first;
  for (size_t axis = 0; axis < box.extents.size(); ++axis) {
    if (box.to.strides[axis] % period != 0) last += (box.extents[axis] - 1) * box.to.strides[axis];
  }
  return last < period ? std::optional(std::pair(first, last)) : std::nullopt;
}

}  // namespace

std::optional<Walk> trace_back(const Walk& walk, const Box& box) {
  const Shape& places = box.to.strides;
  Walk traced{{}, {box.from.offset}, {walk.other.offset}};
  // The target's places are numbers with a digit for each axis of the box. None may carry.
  Shape digits;
  for (size_t digit = 0; digit < places.size(); ++digit) {
    digits.push_back(walk.side.offset / places[digit] % box.extents[digit]);
    traced.side.offset += digits[digit] * box.from.strides[digit];
  }
  for (size_t axis = 0; axis < walk.extents.size(); ++axis) {
    int64_t left = walk.extents[axis];
    int64_t stride = left > 1 ? walk.side.strides[axis] : 1;
    int64_t other_stride = walk.other.strides[axis];
    do {
      const size_t digit =
          std::ranges::find_if(places, [&](int64_t place) { return place <= stride; }) -
          places.begin();
      if (digit == places.size() || stride % places[digit] != 0) return std::nullopt;
      const int64_t step = stride / places[digit];
      const int64_t size = std::min(left, ceil_div(box.extents[digit], step));
      digits[digit] += (size - 1) * step;
      if (digits[digit] >= box.extents[digit] || left % size != 0 || (size == 1 && left > 1))
        return std::nullopt;
      traced.extents.push_back(size);
      traced.side.strides.push_back(step * box.from.strides[digit]);
      traced.other.strides.push_back(other_stride);
      left /= size;
      stride *= size;
      other_stride *= size;
    } while (left > 1);
  }
  return traced;
}

bool write_apart(const Box& a, const Box& b) {
  Shape periods = a.to.strides;
  periods.push_back(std::numeric_limits<int64_t>::max());
  return std::ranges::any_of(periods, [&](int64_t period) {
    const auto first = span_within(a, period);
    const auto second = span_within(b, period);
    return first && second && (first->second < second->first || second->second < first->first);
  });
}

}  // namespace tandem
