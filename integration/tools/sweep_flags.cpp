#include "integration/tools/sweep_flags.h"

#include "integration/training/flags.h"
#include "integration/training/memory_flags.h"

namespace tandem {

void add_sweep_flags(const FlagGroup& flags, SweepOptions& sweep) {
  flags.text("--modes", "A,B,...", "(all four)",
             [&](const std::string& list) { sweep.modes = parse_modes(list); });
  flags.text("-b,--batch-sizes,--batch-size", "N,...", "For each rank (64)",
             [&](const std::string& list) { sweep.batch_sizes = parse_counts(list, kMaxCount); });
  flags.text("-n,--ngpus,--num-gpu", "N,...", "Numbers of ranks (1)",
             [&](const std::string& list) { sweep.rank_counts = parse_counts(list, kMostRanks); });
  flags.text("--memory", "A,B,...", "Methods of saving memory, as train takes them (exact)",
             [&](const std::string& list) {
               sweep.methods.clear();
               for (const std::string_view names : split_list(list)) {
                 const std::string method = method_names(with_methods({}, names));
                 if (std::ranges::count(sweep.methods, method) == 0)
                   sweep.methods.push_back(method);
               }
             });
  flags.integer("--repeats", "Timed runs of each cell (3)", &sweep.repeats, 1, 1000);
  flags.text("--duration", "TIME",
             "Fit the whole sweep in about this time (one epoch for each run)",
             [&](const std::string& time) {
               sweep.duration_seconds = parse_seconds(time);
               if (sweep.duration_seconds == 0) fail("it must be above zero");
             });
  flags.integer("-w,--warmup", "Epochs of each run to leave out (0)", &sweep.warm_up_epochs, 0);
  flags.text("--cell-timeout", "TIME", "For one run (1h)",
             [&](const std::string& time) { sweep.cell_timeout_seconds = parse_seconds(time); });
  flags.boolean("--resume", "Go on with the sweep in the folder of -o", &sweep.resumes);
  flags.text(
      "--suite", "NAME", "megengine: the runs of its ResNet50 script",
      [&](const std::string& name) { sweep.runs_suite = parse_choice(name, {"megengine"}) == 0; });
  flags.boolean("--run-debug-tool", "With --suite: the top ten types of kernel, and massif",
                &sweep.runs_debug_tools);
  flags.boolean("--run-parallel", "With --suite: 2, 4 and 8 ranks", &sweep.runs_parallel);
}

void add_compile_sweep_flags(const FlagGroup& flags, CompileSweepOptions& sweep) {
  flags.repeated("--models", "A,B,...", "Files or built-in names", [&](const std::string& list) {
    for (const std::string_view model : split_list(list)) {
      if (!model.empty() && std::ranges::count(sweep.models, model) == 0)
        sweep.models.emplace_back(model);
    }
  });
  flags.integer("--units", "The compute units (216)", &sweep.units, 1, UnitGrid::kMostUnits);
  flags.number("--flops-per-byte",
               "What a unit's byte of traffic costs, for ranking the splits (10)",
               &sweep.flops_per_byte);
  flags.text("--cell-timeout", "TIME", "For one compile (10 min)",
             [&](const std::string& time) { sweep.timeout_seconds = parse_seconds(time); });
  flags.boolean("--resume", "Go on with the sweep in the folder of -o", &sweep.resumes);
}

}  // namespace tandem
