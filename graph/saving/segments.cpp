#include "graph/saving/segments.h"

#include <algorithm>
#include <optional>

namespace tandem {

// While the backward pass is in a segment, memory holds the checkpoints up to its own, what it has
// saved so far, and the working set. So for each start only the least sum of checkpoints matters.
std::vector<size_t> cut_into_segments(std::span<const Link> chain, int64_t most_bytes) {
  struct Start {
    int64_t checkpoints;
    size_t previous;
  };
  std::vector<std::optional<Start>> starts(chain.size() + 1);
  starts[0] = {0, 0};
  for (size_t first = 0; first < chain.size(); ++first) {
    if (!starts[first]) continue;
    int64_t held = starts[first]->checkpoints;
    if (first > 0) held += chain[first].checkpoint - chain[first].resident;
    size_t end = first;
    while (end < chain.size() && (held += chain[end].saved) + chain[end].working <= most_bytes) {
      if (++end == chain.size()) break;
      const Start next{starts[first]->checkpoints + chain[end].resident, first};
      if (!starts[end] || next.checkpoints < starts[end]->checkpoints) starts[end] = next;
    }
    if (end < chain.size()) continue;
    std::vector cuts{first};
    while (cuts.back() != 0) cuts.push_back(starts[cuts.back()]->previous);
    std::ranges::reverse(cuts);
    return cuts;
  }
  return {};
}

int64_t whole_peak(std::span<const Link> chain) {
  int64_t held = 0;
  int64_t peak = 0;
  for (const Link& link : chain) peak = std::max(peak, (held += link.saved) + link.working);
  return peak;
}

int64_t least_peak(std::span<const Link> chain) {
  int64_t too_little = -1;
  int64_t enough = whole_peak(chain);
  while (enough - too_little > enough / 1000 + 1) {
    const int64_t middle = too_little + (enough - too_little) / 2;
    (cut_into_segments(chain, middle).empty() ? too_little : enough) = middle;
  }
  return enough;
}

}  // namespace tandem
