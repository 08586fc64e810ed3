#include "integration/harness/sweep.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "integration/training/memory_flags.h"
#include "integration/training/options.h"
#include "runtime/error.h"

namespace tandem {
namespace {

constexpr size_t kMostCells = 10000;

std::vector<Cell> suite_cells(const SweepOptions& options) {
  if (!options.modes.empty() || !options.rank_counts.empty() || !options.methods.empty() ||
      options.batch_sizes.size() > 1) {
    fail("--suite has its own modes and ranks, saves no memory, and takes one batch size");
  }
  const int64_t batch =
      options.batch_sizes.empty() ? TrainOptions().batch_size : options.batch_sizes[0];
  const int64_t small_batch = std::min<int64_t>(batch, 8);
  std::vector<Cell> cells{{"static", "static", batch},
                          {"fastrun", "fastrun", batch},
                          {"jit", "jit", batch},
                          {"jit-no-update", "jit", batch, 1, {"--run-step=no"}}};
  if (small_batch != batch) cells.push_back({"static", "static", small_batch});
  cells.push_back({"eager", "eager", small_batch});
  for (int ranks = 2; options.runs_parallel && ranks <= 8; ranks *= 2)
    cells.push_back({"static", "static", batch, ranks});
  return cells;
}

}  // namespace

std::string Cell::name() const { return fmt::format("{}-b{}-n{}", label, batch_size, ranks); }

std::string Cell::method() const {
  const size_t mark = label.find('+');
  return mark == std::string::npos ? "" : label.substr(mark + 1);
}

const Cell* Sweep::smaller_misfit(const Cell& cell) const {
  const auto found = std::ranges::find_if(cells, [&](const Cell& other) {
    return other.label == cell.label && other.ranks == cell.ranks &&
           other.batch_size < cell.batch_size && other.has_failed() &&
           other.runs.back().status == "oom";
  });
  return found == cells.end() ? nullptr : &*found;
}

std::vector<Cell*> Sweep::next_round() {
  std::vector<Cell*> round;
  for (size_t run = 0; run <= repeats && round.empty(); ++run) {
    for (Cell& cell : cells) {
      if (cell.runs.size() != run || runs_left(cell) == 0) continue;
      if (round.empty() || cell.is_in_group_of(*round[0])) round.push_back(&cell);
    }
  }
  return round;
}

double Sweep::seconds_for(const std::vector<Cell*>& round) const {
  double runs_to_come = 0;
  for (const Cell& cell : cells) runs_to_come += static_cast<double>(runs_left(cell));
  const double share = seconds_left() * static_cast<double>(round.size()) / runs_to_come;
  // A first run also tunes and measures the machine, and says little of how long the next takes to
  // start.
  if (round[0]->runs.size() < 2) return share / 2;
  double untimed = 0;
  for (const Cell* cell : round)
    untimed += cell->runs.back().seconds - cell->runs.back().timed_seconds;
  return share - untimed;
}

const Cell& Sweep::baseline_of(const Cell& cell) const {
  return *std::ranges::find_if(cells,
                               [&](const Cell& other) { return other.is_in_group_of(cell); });
}

double Sweep::seconds_left() const {
  if (duration_seconds > 0) {
    double left = duration_seconds;
    for (const Cell& cell : cells) {
      for (const Measurement& run : cell.runs) left -= run.seconds;
    }
    return std::max(left, 0.0);
  }
  double known = 0;
  double known_runs = 0;
  double unknown_runs = 0;
  for (const Cell& cell : cells) {
    const auto left = static_cast<double>(runs_left(cell));
    if (!cell.runs.empty()) known += left * cell.runs.back().seconds;
    (cell.runs.empty() ? unknown_runs : known_runs) += left;
  }
  return unknown_runs == 0 ? known : known + unknown_runs * known / known_runs;
}

std::string Sweep::describe_plan() const {
  std::vector<std::string> names;
  names.reserve(cells.size());
  for (const Cell& cell : cells) names.push_back(cell.name());
  return fmt::format(
      "{} with {} --repeats={} -w={}{} {}", fmt::join(names, " "),
      duration_seconds > 0
          ? fmt::format("--duration={:g} {}", duration_seconds, fmt::join(length_flags, " "))
          : fmt::to_string(fmt::join(length_flags, " ")),
      repeats, warm_up_epochs, runs_debug_tools ? " --run-debug-tool" : "", fmt::join(flags, " "));
}

std::vector<Cell> make_cells(const SweepOptions& options) {
  if (options.runs_suite) return suite_cells(options);
  if (options.runs_debug_tools || options.runs_parallel)
    fail("--run-debug-tool and --run-parallel belong to --suite megengine");
  const auto or_else = []<class T>(const std::vector<T>& given, const std::vector<T>& usual) {
    return given.empty() ? usual : given;
  };
  const std::vector<std::string> modes = or_else(options.modes, {kModes.begin(), kModes.end()});
  std::vector<Cell> cells;
  for (const int64_t ranks : or_else(options.rank_counts, {1})) {
    for (const int64_t batch : or_else(options.batch_sizes, {TrainOptions().batch_size})) {
      for (auto mode = modes.begin(); mode != modes.end(); ++mode) {
        const auto before = std::count(modes.begin(), mode, *mode);
        const std::string label = before == 0 ? *mode : fmt::format("{}-{}", *mode, before + 1);
        for (const std::string& method : or_else(options.methods, {std::string(kExact)})) {
          if (method == kExact) {
            cells.push_back({label, *mode, batch, ranks});
          } else if (!with_mode({}, *mode).eager) {
            cells.push_back(
                {fmt::format("{}+{}", label, method), *mode, batch, ranks, {"--memory=" + method}});
          }
        }
        if (cells.size() > kMostCells) fail("a sweep has at most {} cells", kMostCells);
      }
    }
  }
  if (cells.empty())
    fail("--memory works on a graph, and eager mode builds none: add another mode");
  return cells;
}

}  // namespace tandem
