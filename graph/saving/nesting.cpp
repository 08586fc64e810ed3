#include "graph/saving/nesting.h"

#include <algorithm>
#include <limits>
#include <ranges>

#include "runtime/types.h"

namespace tandem {
namespace {

// The search's time grows with the cube of this.
constexpr size_t kMostPlaces = 96;
constexpr float kNever = std::numeric_limits<float>::infinity();

// A long chain may be cut only at the narrowest link of each part.
std::vector<size_t> places_to_cut(std::span<const Link> chain) {
  const size_t parts = std::min(chain.size(), kMostPlaces);
  std::vector<size_t> places{0};
  for (size_t part = 1; part < parts; ++part) {
    const auto links =
        std::views::iota(part * chain.size() / parts, (part + 1) * chain.size() / parts);
    places.push_back(std::ranges::min(links, {}, [&](size_t i) { return chain[i].checkpoint; }));
  }
  places.push_back(chain.size());
  return places;
}

}  // namespace

Nesting::Nesting(std::span<const Link> chain, std::span<const Carried> carried)
    : places_(places_to_cut(chain)), stretches_(places_.size() * places_.size()) {
  measure(chain, carried);
  for (size_t length = 2; length < places_.size(); ++length) {
    for (size_t first = 0, end = length; end < places_.size(); ++first, ++end) {
      std::vector<float>& extra = stretch(first, end).extra;
      for (size_t cut = first + 1; cut < end; ++cut) {
        for (int slots = 0; slots < std::ssize(extra); ++slots)
          extra[slots] = std::min(extra[slots], extra_if_cut(first, cut, end, slots));
      }
    }
  }
}

void Nesting::measure(std::span<const Link> chain, std::span<const Carried> carried) {
  const int64_t whole = std::max<int64_t>(whole_peak(chain), 1);
  const auto in_slots = [&](int64_t bytes) {
    return static_cast<int>(std::min<int64_t>(ceil_div(bytes * kSlots, whole), kSlots + 1));
  };
  for (size_t first = 0; first < places_.size(); ++first) {
    double seconds = 0;
    int64_t held = 0;
    int64_t peak = 0;
    for (size_t end = first + 1; end < places_.size(); ++end) {
      for (size_t i = places_[end - 1]; i < places_[end]; ++i) {
        seconds += chain[i].seconds;
        peak = std::max(peak, (held += chain[i].saved) + chain[i].working);
      }
      int64_t leaving = 0;
      for (const auto& [maker, last_reader, bytes] : carried) {
        if (places_[first] <= maker && maker < places_[end] && places_[end] <= last_reader)
          leaving += bytes;
      }
      stretch(first, end) = {static_cast<float>(seconds), in_slots(leaving),
                             std::vector(in_slots(peak), kNever)};
    }
  }
}

// What leaves the head is held until the backward pass is through the tail. Then the head is run.
float Nesting::extra_if_cut(size_t first, size_t cut, size_t end, int slots) const {
  const Stretch& head = stretch(first, cut);
  if (slots < head.leaving) return kNever;
  return stretch(cut, end).extra_with(slots - head.leaving) + head.seconds + head.extra_with(slots);
}

int Nesting::least_slots(double most_passes) const {
  const Stretch& all = stretch(0, places_.size() - 1);
  int slots = 0;
  while (all.extra_with(slots) > most_passes * all.seconds) ++slots;
  return slots;
}

std::vector<Segment> Nesting::segments(int slots) const {
  struct Open {
    size_t first;
    size_t end;
    int slots;
  };
  std::vector<Segment> found;
  for (std::vector<Open> open{{0, places_.size() - 1, slots}}; !open.empty();) {
    const Open now = open.back();
    open.pop_back();
    if (now.slots >= std::ssize(stretch(now.first, now.end).extra)) continue;
    const size_t cut = std::ranges::min(
        std::views::iota(now.first + 1, now.end), {},
        [&](size_t place) { return extra_if_cut(now.first, place, now.end, now.slots); });
    found.push_back({places_[now.first], places_[cut]});
    open.push_back({now.first, cut, now.slots});
    open.push_back({cut, now.end, now.slots - stretch(now.first, cut).leaving});
  }
  return found;
}

}  // namespace tandem
