#pragma once

#include <cstdint>
#include <map>
#include <string>

namespace tandem {

// A rank's state, as its heartbeat gives it.
struct Beat {
  // Grows whenever the rank gets something done.
  uint64_t progress = 0;
  bool is_waiting = false;
};

// Tells, from the ranks' heartbeats, which of them holds up the job.
class StallWatch {
 public:
  explicit StallWatch(double timeout_seconds) : timeout_(timeout_seconds) {}

  void heard(int rank, Beat beat);
  void forget(int rank) { ranks_.erase(rank); }
  void let_pass(double seconds);

  // Each is empty while all is well. Only rank 0 hears enough for the second.
  std::string silent_rank() const;
  std::string stuck_ranks() const;

 private:
  struct State {
    Beat beat;
    double silent_seconds = 0;
    double still_seconds = 0;
  };

  double timeout_;
  std::map<int, State> ranks_;
};

}  // namespace tandem
