#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "ops/tuning/tuning.h"
#include "runtime/stopwatch.h"

namespace indicators {
class ProgressBar;
}

namespace tandem {

// Shows progress on stderr: a bar on a terminal, and a plain line now and then elsewhere.
class ProgressDisplay {
 public:
  ProgressDisplay();
  ~ProgressDisplay();

  // `done` is in [0, 1]. At 1 the bar is wiped, to make way for the results.
  void show(std::string_view activity, double done, std::string_view detail);
  // From now on, shows how far fast-run has got. It must outlive that work.
  void show_tuning(KernelPolicy& policy);
  void wipe();

 private:
  void draw_bar(double done, std::string_view detail);

  std::string activity_;
  Stopwatch since_start_;
  Stopwatch since_shown_;
  // Null unless stderr is a terminal.
  std::unique_ptr<indicators::ProgressBar> bar_;
  bool is_drawn_ = false;
  double first_done_ = 0;
};

}  // namespace tandem
