#pragma once

#include <map>

#include "integration/harness/sweep_folder.h"
#include "integration/harness/tournament.h"

namespace tandem {

// Makes a sweep's runs, and leaves their logs and reports in the folder.
class CellRunner {
 public:
  CellRunner(const Sweep& sweep, const SweepFolder& folder, RunRules rules)
      : sweep_(sweep), folder_(folder), rules_(std::move(rules)) {}

  // Adds a run to each of the cells. Returns why they did not take turns, or nothing. Throws
  // Interrupted.
  std::string play_round(const std::vector<Cell*>& cells);

 private:
  RunOrder order_for(const Cell& cell) const;

  const Sweep& sweep_;
  const SweepFolder& folder_;
  RunRules rules_;
  // By baseline.
  std::map<const Cell*, Tournament> tournaments_;
};

// Those of `tandem train` for the cell, without the length of the run.
std::vector<std::string> flags_for(const Sweep& sweep, const Cell& cell);

}  // namespace tandem
