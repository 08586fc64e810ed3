#include "integration/harness/cell_runner.h"

#include <csignal>
#include <fstream>

#include "integration/child_process.h"
#include "integration/exit_code.h"
#include "integration/harness/statistics.h"
#include "integration/training/report.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr auto kOutOfMemory = static_cast<int>(ExitCode::kOutOfMemory);
constexpr auto kInterrupted = static_cast<int>(ExitCode::kInterrupted);

// Over the whole machine, cgroups included.
int64_t kills_for_memory() {
  std::ifstream counters("/proc/vmstat");
  int64_t count = 0;
  for (std::string name; counters >> name >> count;) {
    if (name == "oom_kill") return count;
  }
  return 0;
}

std::string first_error(std::string_view log) {
  constexpr std::string_view kMark = "error: ";
  const size_t start = log.find(kMark);
  if (start == std::string_view::npos) return {};
  log.remove_prefix(start + kMark.size());
  return std::string(log.substr(0, log.find('\n')));
}

double mean_after(int64_t warm_up_epochs, const std::vector<double>& by_epoch) {
  return std::ssize(by_epoch) > warm_up_epochs
             ? harmonic_mean(std::span(by_epoch).subspan(warm_up_epochs))
             : 0;
}

Measurement measurement_of(const ReportSummary& report, int64_t warm_up_epochs) {
  return {.status = "ok",
          .training_ips = mean_after(warm_up_epochs, report.training_ips),
          .inference_ips = mean_after(warm_up_epochs, report.inference_ips),
          .images_per_step = report.steps.images,
          .peak_bytes = report.peak_tensor_bytes,
          .peak_resident_bytes = report.peak_resident_bytes,
          .saved_activation_bytes = report.saved_activation_bytes,
          .kernels = report.kernels,
          .startup_seconds = report.startup_seconds,
          .caches = report.cache_state,
          .threads = report.is_on_gpu ? 0 : report.threads,
          .is_oversubscribed = report.is_oversubscribed};
}

// The report is the child's own stdout, so it cannot be an earlier run's.
Measurement judge(const ChildEnd& end, bool was_memory_short, const fs::path& report,
                  const fs::path& log, int64_t warm_up_epochs) {
  if (end.exit_code == 0) {
    try {
      return measurement_of(read_report(MappedFile(report).bytes()), warm_up_epochs);
    } catch (const InputError& error) {
      return {"failed", error.what()};
    }
  }
  const MappedFile text(log);
  // The launcher of several ranks outlives the one that is killed, and says so.
  const bool was_killed =
      end.signal == SIGKILL ||
      text.bytes().find(ChildEnd{.signal = SIGKILL}.describe()) != std::string_view::npos;
  if (was_killed && was_memory_short) return {"oom", "the kernel killed it for want of memory"};
  const std::string error = first_error(text.bytes());
  return {end.exit_code == kOutOfMemory ? "oom" : "failed",
          end.signal != 0 || error.empty() ? end.describe() : error, end.exit_code};
}

}  // namespace

std::vector<std::string> command_for(std::string_view command, const Sweep& sweep,
                                     const Cell& cell) {
  std::vector<std::string> words{kThisProgram, std::string(command), "--mode=" + cell.mode,
                                 fmt::format("--batch-size={}", cell.batch_size),
                                 fmt::format("--num-gpu={}", cell.ranks)};
  words.insert(words.end(), sweep.flags.begin(), sweep.flags.end());
  words.insert(words.end(), cell.flags.begin(), cell.flags.end());
  return words;
}

Measurement run_cell(const Sweep& sweep, const Cell& cell, const SweepFolder& folder,
                     double timeout_seconds, const std::function<void()>& meanwhile) {
  std::vector<std::string> words = command_for("train", sweep, cell);
  words.emplace_back("--json");
  if (cell.runs.empty()) {
    words.insert(
        words.end(),
        {"--run-iter=3", "--warm-up-iter=1",
         "--dump-prof=" + (folder.path() / SweepFolder::profile_of(cell, "json")).string()});
  } else {
    words.insert(words.end(), sweep.length_flags.begin(), sweep.length_flags.end());
  }
  const auto file = [&](std::string_view extension) {
    return folder.path() / SweepFolder::file_of_run(cell, cell.runs.size(), extension);
  };
  return run_training(std::move(words), {file("json"), file("log"), sweep.warm_up_epochs,
                                         timeout_seconds, meanwhile});
}

Measurement run_training(std::vector<std::string> words, const RunOptions& options) {
  const auto& [report, log, warm_up_epochs, timeout_seconds, meanwhile] = options;

  const int64_t kills_before = kills_for_memory();
  const Stopwatch clock;
  ChildProcess child(std::move(words), {.output = report, .errors = log});
  while (!child.wait_for(std::min(timeout_seconds, 1.0)) && clock.seconds() < timeout_seconds)
    meanwhile();
  const std::optional<ChildEnd> end = child.wait_for(0);
  child.kill();
  if (interrupt_requested() || (end && end->exit_code == kInterrupted)) throw Interrupted();
  Measurement result =
      end ? judge(*end, kills_for_memory() > kills_before, report, log, warm_up_epochs)
          : Measurement{"timeout",
                        fmt::format("it ran for over {:g} s (--cell-timeout)", timeout_seconds)};
  result.seconds = clock.seconds();
  return result;
}

}  // namespace tandem
