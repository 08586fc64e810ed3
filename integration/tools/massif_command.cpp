// Shows a step to massif, which sees bytes and stacks, with a profile, which has the names. Memory
// does not depend on values, so the step runs outside Valgrind, and only its tensors are replayed.

#include <fcntl.h>
#include <unistd.h>

#include "integration/process/child_process.h"
#include "integration/process/own_command.h"
#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/profile_tables.h"
#include "integration/tools/table.h"
#include "integration/training/report.h"
#include "profiler/files/massif_file.h"
#include "profiler/files/profile_file.h"
#include "runtime/backend.h"
#include "runtime/descriptor.h"
#include "runtime/files.h"
#include "runtime/scratch_folder.h"
#include "runtime/text.h"
#include "runtime/types.h"
#include "runtime/valgrind.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
constexpr size_t kNamedTensors = 10;

struct MassifRun {
  bool computes = false;
  profiler::MassifPeak massif;
  profiler::Profile profile;
  int64_t reported_bytes = 0;
  // The highest in massif's own file, which may have missed the peak.
  profiler::MassifPeak drawn;
};

// Valgrind expands % in the names of its files.
std::string escaped_for_valgrind(const fs::path& path) {
  std::string text;
  for (const char letter : path.string()) text.append(letter == '%' ? 2 : 1, letter);
  return text;
}

std::vector<std::string> under_massif(std::vector<std::string> words, bool computes,
                                      const fs::path& massif) {
  // A replay's stacks end with the role and the place. Deeper ones would only be the libraries'
  // own, which take massif minutes to name.
  const std::vector<std::string> detail =
      computes ? std::vector<std::string>{"--threshold=0.1", "--detailed-freq=10"}
               : std::vector<std::string>{"--threshold=0.002", "--detailed-freq=1", "--depth=2"};
  words.insert(words.begin(), detail.begin(), detail.end());
  words.insert(words.begin(),
               {"valgrind", "--tool=massif", "--quiet", "--time-unit=B", "--peak-inaccuracy=0.5",
                "--massif-out-file=" + escaped_for_valgrind(massif)});
  return words;
}

std::vector<std::string> training_command(const Arguments& arguments, const fs::path& profile) {
  std::vector<std::string> words{fs::canonical(own_command()), "train"};
  words.insert(words.end(), arguments.workload_flags.begin(), arguments.workload_flags.end());
  words.insert(words.end(), arguments.length_flags.begin(), arguments.length_flags.end());
  words.emplace_back("--no-metrics");
  words.insert(words.end(), {"--json", "--device=cpu", "--dump-prof=" + profile.string()});
  // One step is all that is shown, and Valgrind is too slow for a run that the clock ends.
  const TrainOptions& options = arguments.options;
  if (!options.timed_steps && !options.counts_epochs()) {
    words.emplace_back("--run-iter=2");
    if (!options.warm_up_steps) words.emplace_back("--warm-up=no");
  }
  return words;
}

void give_as_json(const MassifRun& run, const fs::path& output) {
  const MemoryPeak peak = find_peak(run.profile.tensors);
  Json tensors = Json::array();
  for (const auto& [label, bytes] : peak.tensors)
    tensors.push_back({{"name", label.name}, {"role", format_as(label.role)}, {"bytes", bytes}});
  give_versioned({{"massif_file", output.string()},
                  {"computed", run.computes},
                  {"snapshot", run.drawn.snapshot},
                  {"snapshot_tensor_bytes", run.drawn.tensor_bytes()},
                  {"heap_bytes", run.massif.heap_bytes},
                  {"tensor_bytes", run.massif.tensor_bytes()},
                  {"arena_bytes", run.massif.arena_bytes},
                  {"pool_bytes", run.massif.pool_bytes},
                  {"step_peak_bytes", peak.bytes},
                  {"reported_peak_bytes", run.reported_bytes},
                  {"tensors", std::move(tensors)}});
}

void print_as_text(const MassifRun& run, const fs::path& output) {
  const profiler::MassifPeak& massif = run.massif;
  const int64_t named_bytes = find_peak(run.profile.tensors).bytes;
  const auto against = [&](int64_t bytes) {
    return fmt::format(
        "{:+.1f}%",
        100 * (static_cast<double>(bytes) / static_cast<double>(massif.tensor_bytes()) - 1));
  };
  Table table({{"", kLeft}, {"size"}, {"against massif"}});
  table.add_row({"massif: tensors", format_bytes(massif.tensor_bytes())});
  table.add_row({"  in the arena", format_bytes(massif.arena_bytes)});
  table.add_row({"  in the pool", format_bytes(massif.pool_bytes)});
  // In a replay the rest is not the run's, and the named tensors are what massif was told.
  if (run.computes) {
    table.add_row(
        {"massif: the rest of the heap", format_bytes(massif.heap_bytes - massif.tensor_bytes())});
    table.add_row({"the step's named tensors", format_bytes(named_bytes), against(named_bytes)});
  }
  table.add_row(
      {"the report's peak", format_bytes(run.reported_bytes), against(run.reported_bytes)});
  say("{}\nms_print draws the {} snapshots of {}. Number {} has the most tensors: {}.\n\n{}\n",
      run.profile.title(), run.drawn.snapshots, one_line(output.string()), run.drawn.snapshot,
      format_bytes(run.drawn.tensor_bytes()), table.format());
  if (static_cast<double>(massif.tensor_bytes()) > 1.05 * static_cast<double>(named_bytes)) {
    say("Massif's peak is outside the step, such as in tuning, so these are not its tensors.\n");
  }
  say("{}", format_peak(run.profile, kNamedTensors));
}

}  // namespace

ExitCode run_massif(const Arguments& arguments) {
  if (!arguments.replayed.empty()) {
    valgrind::replay(profiler::read_profile(arguments.replayed).tensors);
    return ExitCode::kDone;
  }
  const TrainOptions& options = arguments.options;
  if (!target_of(options.device).uses_host_memory)
    fail("massif sees only the CPU's tensors: give --device cpu");
  if (options.ranks > 1) fail("massif watches one process: leave out -n");
  check_options(options);
  const fs::path output = arguments.output.empty()
                              ? fs::path(fmt::format("massif.out.{}", getpid()))
                              : arguments.output;

  const ScratchFolder scratch;
  // Valgrind would cut a path at its first space.
  const FileDescriptor peak(open((scratch / "peak").c_str(), O_CREAT | O_WRONLY | O_CLOEXEC, 0600));
  // The command lets it speak for itself, since it takes long.
  const fs::path log = arguments.command_line.empty() ? scratch / "log" : "";
  const auto run_child = [&](std::vector<std::string> words, const fs::path& printed) {
    const ChildEnd child =
        ChildProcess(std::move(words),
                     {.output = printed,
                      .errors = log,
                      .variables = {fmt::format("{}=/proc/self/fd/{}", valgrind::kPeakFileVariable,
                                                peak.get())},
                      .inherited = peak.get()})
            .wait();
    if (child.exit_code == kNotStarted)
      fail("valgrind is not on PATH: install it, or use `./dev run massif`");
    if (child.signal != 0) fail<Error>("the run for massif ended with {}", child.describe());
    const auto code = static_cast<ExitCode>(child.exit_code);
    if (code != ExitCode::kDone && !log.empty())
      Failure{code, error_in(MappedFile(log).bytes())}.raise();
    return code;
  };
  const std::vector<std::string> training = training_command(arguments, scratch / "profile");
  ExitCode code = run_child({"valgrind", "--version"}, scratch / "version");
  if (code == ExitCode::kDone) {
    code =
        run_child(arguments.computes ? under_massif(training, true, scratch / "massif") : training,
                  scratch / "report");
  }
  if (code == ExitCode::kDone && !arguments.computes) {
    code = run_child(
        under_massif({training[0], "massif", "--replay=" + (scratch / "profile").string()}, false,
                     scratch / "massif"),
        scratch / "replay");
  }
  if (code != ExitCode::kDone) return code;

  const MappedFile massif(scratch / "massif");
  write_file(output, massif.bytes());
  const MassifRun run{arguments.computes,
                      profiler::find_massif_peak(MappedFile(scratch / "peak").bytes()),
                      profiler::read_profile(scratch / "profile"),
                      read_report(MappedFile(scratch / "report").bytes()).peak_tensor_bytes,
                      profiler::find_massif_peak(massif.bytes())};
  give_as_json(run, output);
  print_as_text(run, output);
  return ExitCode::kDone;
}

}  // namespace tandem
