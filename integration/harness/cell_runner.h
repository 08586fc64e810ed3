#pragma once

#include <functional>
#include <limits>

#include "integration/harness/sweep_folder.h"

namespace tandem {

struct RunOptions {
  // Where its stdout and stderr go.
  std::filesystem::path report;
  std::filesystem::path log;
  int64_t warm_up_epochs = 0;
  double timeout_seconds = std::numeric_limits<double>::infinity();
  // Called about once a second.
  std::function<void()> meanwhile = [] {};
};

// Runs the words of `tandem train --json` in a fresh process. Throws Interrupted.
Measurement run_training(std::vector<std::string> words, const RunOptions& options);

// Makes the cell's next run, in a fresh process, and leaves its log and report in the folder.
// `meanwhile` is called about once a second. Throws Interrupted.
Measurement run_cell(const Sweep& sweep, const Cell& cell, const SweepFolder& folder,
                     double timeout_seconds, const std::function<void()>& meanwhile);

// The words of `tandem COMMAND` for the cell, without the length of the run.
std::vector<std::string> command_for(std::string_view command, const Sweep& sweep,
                                     const Cell& cell);

}  // namespace tandem
