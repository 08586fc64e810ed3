#pragma once

// A sweep: its cells, and the runs that have been made of each.

#include <optional>
#include <string>
#include <vector>

namespace tandem {

struct SweepOptions {
  std::vector<std::string> modes;
  // Of saving memory, such as "exact" or "recompute+swap".
  std::vector<std::string> methods;
  std::vector<int64_t> batch_sizes;
  std::vector<int64_t> rank_counts;
  std::optional<int64_t> repeats;
  std::optional<int64_t> warm_up_epochs;
  double cell_timeout_seconds = 3600;
  bool resumes = false;
  bool runs_suite = false;
  bool runs_debug_tools = false;
  bool runs_parallel = false;
};

struct Measurement {
  // "ok", "oom", "failed", "timeout" or "skipped".
  std::string status;
  std::string reason;
  int exit_code = 0;
  // Of the whole process.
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

  bool is_ok() const { return status == "ok"; }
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

  int64_t runs_left(const Cell& cell) const {
    return cell.has_failed() ? 0 : 1 + repeats - std::ssize(cell.runs);
  }
  // The cells take turns, so that drift in the machine strikes all alike, and each round starts one
  // cell further on. Null when all are done.
  Cell* next_cell();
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
