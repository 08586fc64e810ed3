#pragma once

// A sweep: its cells, and the runs that have been made of each.

#include <optional>
#include <string>
#include <vector>

#include "integration/harness/measurement.h"

namespace tandem {

struct SweepOptions {
  std::vector<std::string> modes;
  // Of saving memory, such as "exact" or "recompute+swap".
  std::vector<std::string> methods;
  std::vector<int64_t> batch_sizes;
  std::vector<int64_t> rank_counts;
  std::optional<int64_t> repeats;
  std::optional<int64_t> warm_up_epochs;
  std::optional<double> duration_seconds;
  double cell_timeout_seconds = 3600;
  bool resumes = false;
  bool runs_suite = false;
  bool runs_debug_tools = false;
  bool runs_parallel = false;
};

struct Cell {
  // Such as "jit", "jit-2" for the same mode again, or "jit+swap".
  std::string label;
  std::string mode;
  int64_t batch_size = 0;
  int64_t ranks = 1;
  std::vector<std::string> flags;
  // The first fills the caches and gives the profile, and its speed is not used. A cell's runs end
  // with the first that is not "ok".
  std::vector<Measurement> runs;

  bool is_in_group_of(const Cell& other) const {
    return batch_size == other.batch_size && ranks == other.ranks;
  }
  // Of saving memory. Empty for exact.
  std::string method() const;
  // For its files.
  std::string name() const;
  bool has_failed() const { return !runs.empty() && !runs.back().is_ok(); }
};

struct Sweep {
  std::string model;
  // Those of `train` that all the cells share. The ones on a run's length are kept apart.
  std::vector<std::string> flags;
  std::vector<std::string> length_flags;
  int64_t repeats = 3;
  int64_t warm_up_epochs = 0;
  bool runs_debug_tools = false;
  std::vector<Cell> cells;
  // Of the whole sweep. If it is not 0, it sets the length of the runs.
  double duration_seconds = 0;

  int64_t runs_left(const Cell& cell) const {
    return cell.has_failed() ? 0 : 1 + repeats - std::ssize(cell.runs);
  }
  // The cells of one batch size and number of ranks, whose next runs take turns. Every group has a
  // repeat before any has the next. Empty when all are done.
  std::vector<Cell*> next_round();
  // How long that round may time its steps, so that the sweep keeps to its duration.
  double seconds_for(const std::vector<Cell*>& round) const;
  // The first mode and method at the cell's batch size and ranks.
  const Cell& baseline_of(const Cell& cell) const;
  // A smaller batch of the cell's series that ran out of memory. Null if there is none.
  const Cell* smaller_misfit(const Cell& cell) const;
  // From the runs so far. NaN before the first.
  double seconds_left() const;
  // All that a resumed sweep must repeat.
  std::string describe_plan() const;
};

// Throws InputError for options that do not go together.
std::vector<Cell> make_cells(const SweepOptions& options);

}  // namespace tandem
