#include <fmt/chrono.h>

#include "integration/harness/cell_runner.h"
#include "integration/harness/sweep_views.h"
#include "integration/process/child_process.h"
#include "integration/tools/commands.h"
#include "integration/tools/diff_tables.h"
#include "integration/tools/profile_tables.h"
#include "integration/tools/sweep_tables.h"
#include "integration/training/memory_flags.h"
#include "profiler/files/profile_file.h"
#include "runtime/device_names.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

Sweep plan_sweep(const Arguments& arguments) {
  const SweepOptions& own = arguments.sweep;
  const TrainOptions& options = arguments.options;
  Sweep sweep{.model = options.model,
              .flags = arguments.workload_flags,
              .length_flags = arguments.length_flags,
              .repeats = own.repeats.value_or(3),
              .warm_up_epochs = own.warm_up_epochs.value_or(0),
              .runs_debug_tools = own.runs_debug_tools,
              .cells = make_cells(own),
              .duration_seconds = own.duration_seconds.value_or(0)};
  if (own.duration_seconds && (options.timed_steps || options.epochs || options.max_epoch_steps))
    fail("--duration sets the length of the runs: leave out --run-iter, -e and --benchmark-iters");
  if (sweep.warm_up_epochs >= options.epochs.value_or(1)) {
    fail("-w {} leaves none of {} epochs to time: give more with -e", sweep.warm_up_epochs,
         options.epochs.value_or(1));
  }
  if (options.only_inference && !options.data.empty() && options.starts_from_random_weights())
    sweep.flags.emplace_back("--no-metrics");
  TrainOptions first = options;
  if (!options.timed_steps && !options.epochs && !own.duration_seconds) {
    sweep.length_flags.emplace_back("--epochs=1");
    first.epochs = 1;
  }
  for (const std::string& method : own.methods)
    first.compile.memory.swap |= with_methods({}, method).swap;
  check_options(first);
  return sweep;
}

bool says_what_to_run(const Arguments& arguments) {
  const SweepOptions& own = arguments.sweep;
  return !arguments.workload_flags.empty() || !arguments.length_flags.empty() ||
         !own.modes.empty() || !own.batch_sizes.empty() || !own.rank_counts.empty() ||
         !own.methods.empty() || own.repeats || own.warm_up_epochs || own.duration_seconds ||
         own.runs_suite;
}

Sweep open_sweep(Sweep planned, const Arguments& arguments, const SweepFolder& folder) {
  std::optional<Sweep> stored = arguments.sweep.resumes ? folder.load() : std::nullopt;
  if (!stored) {
    if (folder.has_results()) {
      fail("{} holds results already: {}name another folder with -o", folder.path().string(),
           arguments.sweep.resumes ? "" : "add --resume, or ");
    }
    if (arguments.sweep.resumes && !says_what_to_run(arguments))
      fail("there is no sweep to resume in {}", folder.path().string());
    return planned;
  }
  if (says_what_to_run(arguments) && planned.describe_plan() != stored->describe_plan()) {
    fail(
        "{} holds another sweep. To resume it, give only -o and --resume.\nIt is: {}\nYou asked "
        "for: {}",
        folder.path().string(), stored->describe_plan(), planned.describe_plan());
  }
  return *std::move(stored);
}

// Empty if the cell can run here.
std::string reason_to_skip(const Sweep& sweep, const Cell& cell) {
  if (const Cell* misfit = sweep.smaller_misfit(cell))
    return fmt::format("batch {} did not fit", misfit->batch_size);
  constexpr std::string_view kDevice = "--device=";
  std::string device = "auto";
  for (const std::string& flag : sweep.flags) {
    if (flag.starts_with(kDevice)) device = flag.substr(kDevice.size());
  }
  return shortage_of_devices(device, cell.ranks);
}

void write_pages(const Sweep& sweep, const Cell& cell, const SweepFolder& folder) try {
  const auto profile_of = [&](const Cell& any) {
    return profiler::read_profile(folder.path() / SweepFolder::profile_of(any, "json"));
  };
  const profiler::Profile profile = profile_of(cell);
  write_file(folder.path() / SweepFolder::profile_of(cell, "html"), format_profile_page(profile));
  const Cell& baseline = sweep.baseline_of(cell);
  if (&baseline == &cell || !baseline.runs.at(0).is_ok()) return;
  const bool took_turns = cell.runs[0].round > 0 && cell.runs[0].round == baseline.runs[0].round;
  const profiler::Profile first = profile_of(baseline);
  write_file(folder.path() / SweepFolder::diff_of(cell),
             format_diff_page(first, profile,
                              diff_profiles(first, profile, 0,
                                            took_turns ? profiler::kDriftBetweenProcesses
                                                       : profiler::kDriftBetweenRuns)));
} catch (const InputError& error) {
  warn(error.what());
}

std::string time_left(double seconds) {
  if (std::isnan(seconds)) return {};
  return fmt::format("; about {:%H:%M:%S} left", std::chrono::seconds(std::llround(seconds)));
}

void warn_of_failure(const Cell& cell) {
  warn(one_line(fmt::format("{}: {}: {}", describe_cells({&cell}), cell.runs.back().status,
                            cell.runs.back().reason)));
}

// Returns the cells that can run.
std::vector<Cell*> skip_misfits(const Sweep& sweep, std::vector<Cell*> cells) {
  for (Cell* cell : cells) {
    const std::string reason = reason_to_skip(sweep, *cell);
    if (reason.empty()) continue;
    cell->runs.push_back({"skipped", reason});
    warn_of_failure(*cell);
  }
  std::erase_if(cells, std::mem_fn(&Cell::has_failed));
  return cells;
}

void run_cells(Sweep& sweep, const SweepFolder& folder, double timeout_seconds) {
  const Stopwatch clock;
  std::string title;
  double end = 0;
  const auto show = [&] {
    show_progress("sweep", std::isnan(end) ? 0 : std::min(clock.seconds() / end, 0.99), title);
  };
  CellRunner runner(sweep, folder, {sweep.warm_up_epochs, timeout_seconds, show});
  for (folder.save(sweep); !sweep.next_round().empty(); folder.save(sweep)) {
    const std::vector<Cell*> cells = skip_misfits(sweep, sweep.next_round());
    if (cells.empty()) continue;
    const size_t run = cells[0]->runs.size();
    const std::string group = describe_cells({cells.begin(), cells.end()});
    title = fmt::format("{}: {}", group,
                        run == 0 ? "profile" : fmt::format("repeat {}/{}", run, sweep.repeats));
    end = clock.seconds() + sweep.seconds_left();
    print_status("{}{}\n", title, time_left(sweep.seconds_left()));
    const std::string why_apart = runner.play_round(cells);
    if (run == 1 && !why_apart.empty())
      warn(fmt::format("{} run one after another: {}", group, why_apart));
    for (const Cell* cell : cells) {
      if (cell->has_failed()) {
        warn_of_failure(*cell);
      } else if (run == 0) {
        write_pages(sweep, *cell, folder);
      }
    }
  }
}

// On the first cell, as MegEngine's script has it. Returns whether both worked.
bool run_debug_tools(const Sweep& sweep, const SweepFolder& folder) {
  const Cell& cell = sweep.cells[0];
  if (cell.has_failed()) return false;
  const profiler::Profile profile =
      profiler::read_profile(folder.path() / SweepFolder::profile_of(cell, "json"));
  say("\nThe top ten types of {}\n{}", describe_cells({&cell}),
      format_kernels(profile, {.grouping = profiler::Grouping::kType, .top = 10},
                     profiler::Clock::kDevice));

  print_status("massif\n");
  std::vector<std::string> words = flags_for(sweep, cell);
  words.insert(words.begin(), {kOwnCommand, "massif"});
  words.insert(words.end(),
               {"--device=cpu", "--output=" + (folder.path() / "massif.out").string()});
  const ChildEnd end = ChildProcess(std::move(words), {.output = folder.path() / "massif.txt",
                                                       .errors = folder.path() / "massif.log"})
                           .wait();
  print_status("{}", MappedFile(folder.path() / "massif.log").bytes());
  say("\n{}", MappedFile(folder.path() / "massif.txt").bytes());
  return end.exit_code == 0;
}

// Not fitting is a result, unless nothing fits.
ExitCode exit_code_of_cells(const Sweep& sweep) {
  const auto count = [&](auto&& holds) {
    return std::ranges::count_if(sweep.cells,
                                 [&](const Cell& cell) { return holds(cell.runs.back()); });
  };
  using Run = const Measurement&;
  const auto broken =
      count([](Run run) { return run.status == "failed" || run.status == "timeout"; });
  const auto tried = count([](Run run) { return run.status != "skipped"; });
  if (tried > 0 && count([](Run run) {
                     return run.exit_code == static_cast<int>(ExitCode::kBadInput);
                   }) == tried)
    return ExitCode::kBadInput;
  if (broken > 0 || tried == 0) return ExitCode::kFailed;
  return count([](Run run) { return run.is_ok(); }) > 0 ? ExitCode::kDone : ExitCode::kOutOfMemory;
}

}  // namespace

ExitCode run_sweep(const Arguments& arguments) {
  if (arguments.sweep.resumes && arguments.output.empty())
    fail("--resume needs the sweep's folder: give it with -o");
  Sweep planned = plan_sweep(arguments);
  const auto now = std::chrono::floor<std::chrono::seconds>(std::chrono::system_clock::now());
  const SweepFolder folder(arguments.output.empty()
                               ? fs::path(fmt::format("sweep-{:%Y%m%d-%H%M%S}", now))
                               : arguments.output);
  Sweep sweep = open_sweep(std::move(planned), arguments, folder);
  try {
    run_cells(sweep, folder, arguments.sweep.cell_timeout_seconds);
  } catch (const Interrupted&) {
    print_status("interrupted: `tandem sweep -o {} --resume` goes on\n", folder.path().string());
    return ExitCode::kInterrupted;
  }

  say("{}\nPlots, profiles and logs: {}\n", format_sweep(sweep),
      one_line((folder.path() / "report.html").string()));
  give_json(format_results(sweep, summarize_sweep(sweep)));
  const ExitCode code = exit_code_of_cells(sweep);
  const bool tools_failed = sweep.runs_debug_tools && !run_debug_tools(sweep, folder);
  return code == ExitCode::kDone && tools_failed ? ExitCode::kFailed : code;
}

}  // namespace tandem
