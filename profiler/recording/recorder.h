#pragma once

#include <functional>

#include "profiler/profile.h"

namespace tandem::profiler {

// One kernel in one step, in seconds since the step's work began.
struct KernelSample {
  double host_start = 0;
  double host_end = 0;
  double device_start = 0;
  double device_end = 0;
  double layout_copy = 0;
  double loops = 0;
};

struct StepSample {
  // The wait for the step's data, which comes before `seconds`.
  double input_seconds = 0;
  double seconds = 0;
  std::vector<KernelSample> kernels;
};

// Times the kernels of repeated steps, on the calling thread. The first step also gives their
// descriptions and the memory's timeline.
class Recorder {
 public:
  // Later steps run unrecorded, so that a long run does not fill the memory.
  static constexpr size_t kMostSteps = 100;

  explicit Recorder(Device device) : device_(device) {}

  // Runs the step, and waits for the device. Throws InputError if it launches other kernels than
  // the first step did.
  void record(const std::function<void()>& step, double input_seconds = 0);

  // Throws InputError if no kernel has been recorded.
  Profile profile() const;
  const std::vector<StepSample>& steps() const { return steps_; }

 private:
  bool wants_step() const;

  Device device_;
  Profile described_;
  std::vector<std::string_view> ops_;
  std::vector<StepSample> steps_;
};

}  // namespace tandem::profiler
