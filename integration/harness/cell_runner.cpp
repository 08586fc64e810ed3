#include "integration/harness/cell_runner.h"

#include <fmt/format.h>

namespace tandem {

std::vector<std::string> flags_for(const Sweep& sweep, const Cell& cell) {
  std::vector<std::string> flags{"--mode=" + cell.mode,
                                 fmt::format("--batch-size={}", cell.batch_size),
                                 fmt::format("--num-gpu={}", cell.ranks)};
  flags.insert(flags.end(), sweep.flags.begin(), sweep.flags.end());
  flags.insert(flags.end(), cell.flags.begin(), cell.flags.end());
  return flags;
}

RunOrder CellRunner::order_for(const Cell& cell) const {
  std::vector<std::string> flags = flags_for(sweep_, cell);
  if (cell.runs.empty()) {
    flags.insert(
        flags.end(),
        {"--run-iter=3", "--warm-up-iter=1",
         "--dump-prof=" + (folder_.path() / SweepFolder::profile_of(cell, "json")).string()});
  } else {
    flags.insert(flags.end(), sweep_.length_flags.begin(), sweep_.length_flags.end());
  }
  const auto file = [&](std::string_view extension) {
    return folder_.path() / SweepFolder::file_of_run(cell, cell.runs.size(), extension);
  };
  return {.flags = std::move(flags), .report = file("json"), .log = file("log")};
}

std::string CellRunner::play_round(const std::vector<Cell*>& cells) {
  std::vector<RunOrder> orders;
  orders.reserve(cells.size());
  for (const Cell* cell : cells) orders.push_back(order_for(*cell));
  const bool is_timed = sweep_.duration_seconds > 0 && !cells[0]->runs.empty();
  Tournament& tournament =
      tournaments_.try_emplace(&sweep_.baseline_of(*cells[0]), rules_, Tournament::Needs::kAnySide)
          .first->second;
  std::vector<RunOutcome> outcomes = tournament.play_round(
      orders, is_timed ? std::optional(sweep_.seconds_for(cells)) : std::nullopt);

  // A tournament counts its own rounds, and starts again when a sweep is resumed.
  int64_t last_round = 0;
  for (const Cell& cell : sweep_.cells) {
    for (const Measurement& run : cell.runs) last_round = std::max(last_round, run.round);
  }
  for (size_t i = 0; i < cells.size(); ++i) {
    Measurement& run = cells[i]->runs.emplace_back(std::move(outcomes[i].measurement));
    if (run.round > 0) run.round = last_round + 1;
  }
  return tournament.reason_to_run_apart();
}

}  // namespace tandem
