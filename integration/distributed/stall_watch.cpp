#include "integration/distributed/stall_watch.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

namespace tandem {

void StallWatch::heard(int rank, Beat beat) {
  State& state = ranks_[rank];
  state = {beat, 0, beat.progress == state.beat.progress ? state.still_seconds : 0};
}

void StallWatch::let_pass(double seconds) {
  for (auto& [rank, state] : ranks_) {
    state.silent_seconds += seconds;
    state.still_seconds += seconds;
  }
}

std::string StallWatch::silent_rank() const {
  for (const auto& [rank, state] : ranks_) {
    if (state.silent_seconds > timeout_) {
      return fmt::format("rank {} has stalled: it has sent no heartbeat for {:g} s (--timeout)",
                         rank, timeout_);
    }
  }
  return {};
}

std::string StallWatch::stuck_ranks() const {
  // A rank that froze while it waited falls silent a little later, and is named for that.
  constexpr double kGraceSeconds = 2;
  std::vector<int> stuck;
  size_t waiting = 0;
  size_t overdue = 0;
  for (const auto& [rank, state] : ranks_) {
    if (state.still_seconds <= timeout_) continue;
    state.beat.is_waiting ? static_cast<void>(++waiting) : stuck.push_back(rank);
    overdue += state.still_seconds > timeout_ + kGraceSeconds ? 1 : 0;
  }
  if (waiting > 0 && !stuck.empty()) {
    return fmt::format("rank {} has stalled: the others have waited for it for {:g} s (--timeout)",
                       fmt::join(stuck, ", "), timeout_);
  }
  if (waiting < 2 || waiting < ranks_.size() || overdue < ranks_.size()) return {};
  return fmt::format(
      "every rank has waited in a collective for {:g} s (--timeout). They can all reach rank 0's "
      "port, but "
      "perhaps not each other",
      timeout_);
}

}  // namespace tandem
