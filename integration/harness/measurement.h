#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tandem {

// What came of one process of `tandem train`.
struct Measurement {
  // "ok", "oom", "failed", "timeout" or "skipped".
  std::string status;
  std::string reason;
  int exit_code = 0;
  // For which the process was awake.
  double seconds = 0;

  // Zero for what the run did not do.
  double training_ips = 0;
  double inference_ips = 0;
  int64_t images_per_step = 0;
  int64_t peak_bytes = 0;
  int64_t peak_resident_bytes = 0;
  int64_t saved_activation_bytes = 0;
  int64_t kernels = 0;
  double startup_seconds = 0;
  std::string caches;
  // Of each rank. Zero on a GPU.
  int threads = 0;
  bool is_oversubscribed = false;
  bool has_images = true;

  // The part of `seconds` that its timed steps took.
  double timed_seconds = 0;
  // Runs that took turns with each other have the same number. It is 0 for one that ran alone.
  int64_t round = 0;
  // A sample's seconds in each of its turns. A run alone has one for all of its steps.
  std::vector<double> training_turns;
  std::vector<double> inference_turns;

  bool is_ok() const { return status == "ok"; }
  const std::vector<double>& main_turns() const {
    return training_ips > 0 ? training_turns : inference_turns;
  }
};

}  // namespace tandem
