#pragma once

// Records where a step's time and memory go, for `tandem profile` and `tandem diff`.

#include <filesystem>
#include <functional>
#include <memory>

#include "tandem/types.h"

namespace tandem {

namespace profiler {
class Recorder;
}

class Profiler {
 public:
  explicit Profiler(Device device = {});

  // Runs the function, and waits for the device. Every step must launch the same kernels, so warm
  // up first. Up to 100 steps are kept.
  void step(const std::function<void()>& function);
  // The same in two calls, on one thread. A step that is abandoned leaves no trace.
  void start_step();
  void finish_step();
  void abandon_step();

  // Another library's work between these two shows as one kernel of the step, under that name.
  void start_foreign(const std::string& op, const std::string& layer, bool is_backward = false);
  void finish_foreign();

  void save(const std::filesystem::path& path) const;
  // For Perfetto.
  void save_trace(const std::filesystem::path& path) const;

 private:
  std::shared_ptr<profiler::Recorder> recorder_;
};

}  // namespace tandem
