#include <algorithm>

#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/json_results.h"
#include "integration/tools/table.h"
#include "integration/training/learner.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

std::vector<TuningRecord> tune(const TrainOptions& options) {
  const Workload workload(options);
  const Task task = options.only_inference ? Task::kInference : Task::kTraining;
  Learner learner(options, workload);
  learner.prepare(task, Feed(options, workload, task).rows(0));
  return learner.runner(task).tuning();
}

std::string gigaflops(const TuningRecord& record, const Trial& trial) {
  return figure(1e-9 * static_cast<double>(record.flops) / trial.seconds);
}

// What would run without fast-run, over what was chosen.
std::string gain_over_heuristic(const TuningRecord& record) {
  const auto first = std::ranges::find(record.trials, "", &Trial::rejection);
  if (first == record.trials.end() || first->runs == 0) return "-";
  return fmt::format("{:.2f}x", first->seconds / record.trials.at(record.chosen).seconds);
}

void print_choices(const std::vector<TuningRecord>& records) {
  Table table({{"first layer", kLeft},
               {"op", kLeft},
               {"algorithm", kLeft},
               {"ms"},
               {"GFLOP/s"},
               {"workspace"},
               {"over heuristic"}});
  for (const TuningRecord& record : records) {
    const Trial& chosen = record.trials.at(record.chosen);
    const bool ran = chosen.runs > 0;
    table.add_row({record.layer, record.op, chosen.algorithm,
                   ran ? milliseconds(chosen.seconds) : "-", ran ? gigaflops(record, chosen) : "-",
                   format_bytes(chosen.workspace_bytes), gain_over_heuristic(record)});
  }
  say("{}\n", table.format());
}

std::string remark(const Trial& trial) {
  if (!trial.rejection.empty()) return "rejected: " + trial.rejection;
  if (trial.unfused_seconds == 0) return {};
  return fmt::format("cannot fuse: charged {} ms more", milliseconds(trial.unfused_seconds));
}

void print_candidates(const TuningRecord& record) {
  Table table({{"", kLeft},
               {"algorithm", kLeft},
               {"ms"},
               {"GFLOP/s"},
               {"workspace"},
               {"error"},
               {"", kLeft}});
  for (const Trial& trial : record.trials) {
    const bool is_chosen = &trial == &record.trials.at(record.chosen);
    const bool ran = trial.runs > 0;
    table.add_row({is_chosen ? "*" : " ", trial.algorithm, ran ? milliseconds(trial.seconds) : "-",
                   ran ? gigaflops(record, trial) : "-", format_bytes(trial.workspace_bytes),
                   ran ? fmt::format("{:.1e}", trial.error) : "-", remark(trial)});
  }
  say("{}: {}{}\n{}\n", record.layer, record.problem, record.from_cache ? " (from the cache)" : "",
      table.format());
}

}  // namespace

ExitCode run_tune(const Arguments& arguments) {
  TrainOptions options = arguments.options;
  // Eager mode meets the same convolutions, but only by running a step.
  options.compile.eager = false;
  options.compile.fast_run = true;
  check_options(options);
  const std::vector<TuningRecord> records = tune(options);
  give_as_json(records);
  if (arguments.explain) {
    for (const TuningRecord& record : records) print_candidates(record);
  } else {
    print_choices(records);
  }
  const auto cached = std::ranges::count(records, true, &TuningRecord::from_cache);
  say("{} distinct convolutions: {} timed now, {} from the cache.\n", records.size(),
      records.size() - cached, cached);
  if (const auto cut = std::ranges::count(records, true, &TuningRecord::is_cut); cut > 0) {
    say("The figures of {} are for a part of the batch, whose size --explain shows.\n", cut);
  }
  return ExitCode::kDone;
}

}  // namespace tandem
