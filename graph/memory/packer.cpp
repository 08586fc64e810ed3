#include "graph/memory/packer.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <queue>
#include <set>
#include <utility>

#include "runtime/random.h"

namespace tandem {
namespace {

// Packing in order takes quadratic time.
constexpr size_t kManyIntervals = 4096;
constexpr size_t kMostIntervalsToPackInOrder = 32768;
constexpr int64_t kMostPairsToCompare = 50'000'000;
constexpr int64_t kMostRounds = 1000;
// An interval with less than this share of the largest finds a gap anyway.
constexpr int64_t kLargeShare = 20;
constexpr int64_t kEndless = std::numeric_limits<int64_t>::max() / 2;

std::vector<int> sorted_by(std::span<const Interval> intervals, auto&& key) {
  std::vector<int> order(intervals.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](int i) { return std::pair(key(intervals[i]), i); });
  return order;
}

// The first step at which the most is in use, and how much that is.
std::pair<int32_t, int64_t> find_peak(std::span<const Interval> intervals) {
  std::map<int32_t, int64_t> changes;
  for (const auto& [first, last, bytes] : intervals) {
    changes[first] += bytes;
    changes[last + 1] -= bytes;
  }
  std::pair<int32_t, int64_t> peak{0, 0};
  int64_t in_use = 0;
  for (const auto& [step, change] : changes) {
    in_use += change;
    if (in_use > peak.second) peak = {step, in_use};
  }
  return peak;
}

// The free parts of an endless range, handed out by best fit.
class Gaps {
 public:
  explicit Gaps(int64_t start) { add(start, kEndless); }

  int64_t take(int64_t bytes) {
    const auto [size, offset] = *by_size_.lower_bound({bytes, 0});
    remove(offset);
    if (size > bytes) add(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(int64_t offset, int64_t bytes) {
    if (by_offset_.contains(offset + bytes)) bytes += remove(offset + bytes);
    if (const auto before = std::make_reverse_iterator(by_offset_.lower_bound(offset));
        before != by_offset_.rend() && before->first + before->second == offset) {
      offset = before->first;
      bytes += remove(offset);
    }
    add(offset, bytes);
  }

 private:
  void add(int64_t offset, int64_t bytes) {
    by_offset_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  int64_t remove(int64_t offset) {
    const int64_t bytes = by_offset_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> by_offset_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
};

// Places the intervals that start after `step`, given those in use at it, which fill `filled`
// bytes.
void pack_onwards(std::span<const Interval> intervals, int32_t step, int64_t filled,
                  std::vector<int64_t>& offsets) {
  Gaps gaps(filled);
  using Ending = std::pair<int32_t, int>;
  std::priority_queue<Ending, std::vector<Ending>, std::greater<>> endings;
  for (const int i :
       sorted_by(intervals, [](const Interval& v) { return std::pair(v.first, -v.bytes); })) {
    const auto& [first, last, bytes] = intervals[i];
    if (last < step) continue;
    for (; !endings.empty() && endings.top().first < first; endings.pop()) {
      gaps.give_back(offsets[endings.top().second], intervals[endings.top().second].bytes);
    }
    if (first > step) offsets[i] = gaps.take(bytes);
    endings.emplace(last, i);
  }
}

// Those in use at the step, the longest-lived first.
std::vector<int> stack_at(std::span<const Interval> intervals, int32_t step) {
  std::vector<int> stack = sorted_by(intervals, [](const Interval& v) { return v.first - v.last; });
  std::erase_if(stack,
                [&](int i) { return intervals[i].first > step || intervals[i].last < step; });
  return stack;
}

// Stacks what is in use at the step with no gaps, then works forwards and backwards in time from
// there. A training step is close to a stack, so it seldom outgrows that of its peak.
std::vector<int64_t> pack_from(std::span<const Interval> intervals, int32_t step,
                               std::span<const int> stack) {
  std::vector<int64_t> offsets(intervals.size());
  int64_t filled = 0;
  for (const int i : stack) offsets[i] = std::exchange(filled, filled + intervals[i].bytes);
  pack_onwards(intervals, step, filled, offsets);
  std::vector<Interval> mirrored;
  for (const auto& [first, last, bytes] : intervals) mirrored.push_back({-last, -first, bytes});
  pack_onwards(mirrored, -step, filled, offsets);
  return offsets;
}

std::vector<int> largest_first(std::span<const Interval> intervals) {
  return sorted_by(intervals,
                   [](const Interval& v) { return std::pair(-v.bytes, v.first - v.last); });
}

// Each in turn, at the lowest offset that is free for its whole life.
std::vector<int64_t> pack_in_order(std::span<const Interval> intervals,
                                   std::span<const int> order) {
  std::vector<int64_t> offsets(intervals.size());
  std::vector<int> placed;
  for (const int i : order) {
    int64_t offset = 0;
    for (const int other : placed) {
      if (offsets[other] >= offset + intervals[i].bytes) break;
      if (intervals[other].first > intervals[i].last || intervals[other].last < intervals[i].first)
        continue;
      offset = std::max(offset, offsets[other] + intervals[other].bytes);
    }
    offsets[i] = offset;
    placed.insert(std::ranges::upper_bound(placed, offset, {}, [&](int p) { return offsets[p]; }),
                  i);
  }
  return offsets;
}

// Swapped and recomputed values come and go like a queue, which leaves gaps between the large ones.
// Whichever of them ends up highest gets to choose earlier in the next round.
void improve_order(std::span<const Interval> intervals, std::span<int> large, int64_t good_enough) {
  std::vector<int> order(large.begin(), large.end());
  int64_t best = kEndless;
  Random random{0};
  const int64_t rounds =
      std::min(kMostRounds, kMostPairsToCompare / std::ssize(order) / std::ssize(order));
  for (int64_t round = 0; round < rounds && best > good_enough; ++round) {
    const std::vector<int64_t> offsets = pack_in_order(intervals, order);
    const auto top_of = [&](int i) { return offsets[i] + intervals[i].bytes; };
    const auto highest = std::ranges::max_element(order, {}, top_of);
    if (top_of(*highest) < best) {
      best = top_of(*highest);
      std::ranges::copy(order, large.begin());
    }
    std::rotate(order.begin() + random.below(highest - order.begin() + 1), highest, highest + 1);
  }
}

Packing measured(std::span<const Interval> intervals, std::vector<int64_t> offsets) {
  int64_t bytes = 0;
  for (size_t i = 0; i < intervals.size(); ++i)
    bytes = std::max(bytes, offsets[i] + intervals[i].bytes);
  return {std::move(offsets), bytes};
}

}  // namespace

int64_t peak_bytes(std::span<const Interval> intervals) { return find_peak(intervals).second; }

Packing pack(std::span<const Interval> intervals) {
  const auto [peak, least] = find_peak(intervals);
  Packing best = measured(intervals, pack_from(intervals, peak, stack_at(intervals, peak)));
  const int64_t good_enough = least + least / 100;
  if (best.bytes == least || (best.bytes <= good_enough && intervals.size() > kManyIntervals))
    return best;

  std::vector<int> order = largest_first(intervals);
  const auto try_order = [&] {
    Packing other = measured(intervals, pack_in_order(intervals, order));
    if (other.bytes < best.bytes) best = std::move(other);
  };
  if (intervals.size() > kMostIntervalsToPackInOrder) return best;
  try_order();
  if (best.bytes <= good_enough) return best;
  const auto is_large = [&](int i) {
    return intervals[i].bytes * kLargeShare >= intervals[order[0]].bytes;
  };
  improve_order(intervals, {order.begin(), std::ranges::partition_point(order, is_large)},
                good_enough);
  try_order();
  return best;
}

Packing pack_across(std::span<const Interval> given, int32_t cut) {
  // With the steps doubled, an odd one lies at the cut.
  const int32_t step = 2 * cut - 1;
  std::vector<Interval> intervals;
  for (const auto& [first, last, bytes] : given) intervals.push_back({2 * first, 2 * last, bytes});
  std::vector<int> order = stack_at(intervals, step);
  // A wall of one byte, which stands for ever on top of those that cross.
  order.push_back(static_cast<int>(intervals.size()));
  intervals.push_back({-1, std::numeric_limits<int32_t>::max() - 1, 1});
  Packing best = measured(intervals, pack_from(intervals, step, order));
  if (intervals.size() <= kMostIntervalsToPackInOrder) {
    std::ranges::copy_if(largest_first(intervals), std::back_inserter(order), [&](int i) {
      return intervals[i].first > step || intervals[i].last < step;
    });
    Packing other = measured(intervals, pack_in_order(intervals, order));
    if (other.bytes < best.bytes) best = std::move(other);
  }
  const int64_t wall = best.offsets.back();
  best.offsets.pop_back();
  for (int64_t& offset : best.offsets) offset -= offset > wall ? 1 : 0;
  return {std::move(best.offsets), best.bytes - 1, wall};
}

bool has_overlap(std::span<const Interval> intervals, std::span<const int64_t> offsets) {
  // At one step, blocks open before any closes.
  std::vector<std::tuple<int32_t, bool, size_t>> events;
  for (size_t i = 0; i < intervals.size(); ++i) {
    events.emplace_back(intervals[i].first, false, i);
    events.emplace_back(intervals[i].last, true, i);
  }
  std::ranges::sort(events);
  std::map<int64_t, int64_t> start_by_end;
  for (const auto& [step, closes, i] : events) {
    const int64_t end = offsets[i] + intervals[i].bytes;
    if (closes) {
      start_by_end.erase(end);
      continue;
    }
    const auto next = start_by_end.upper_bound(offsets[i]);
    if (next != start_by_end.end() && next->second < end) return true;
    start_by_end.emplace(end, offsets[i]);
  }
  return false;
}

}  // namespace tandem
