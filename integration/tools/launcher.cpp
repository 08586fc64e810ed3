#include <deque>
#include <random>
#include <thread>

#include "integration/distributed/sockets.h"
#include "integration/process/child_process.h"
#include "integration/process/own_command.h"
#include "integration/tools/commands.h"
#include "runtime/files.h"
#include "runtime/scratch_folder.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

// For the others to say why they end, and for rank 0 to write its files. A rank that has stalled,
// or that waits for one which never joined, is then killed.
constexpr double kGraceSeconds = 4;

// The command's ranks share its terminal. Otherwise they write into `folder`.
void start_ranks(const Arguments& arguments, const ScratchFolder* folder,
                 std::deque<ChildProcess>& ranks) {
  // Rank 0 inherits it, so no other program can take the port in between.
  const FileDescriptor listener = listen_on("127.0.0.1", {0});
  std::random_device random;
  const std::string token =
      fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
  std::vector<std::string> command = arguments.command_line;
  if (folder != nullptr) {
    command = {"", "train"};
    command.insert(command.end(), arguments.all_flags.begin(), arguments.all_flags.end());
    command.emplace_back("--json");
  }
  command[0] = kOwnCommand;
  for (int rank = 0; rank < arguments.options.ranks; ++rank) {
    const auto file = [&](std::string_view kind) {
      return folder != nullptr ? *folder / fmt::format("{}.{}", kind, rank) : "";
    };
    ranks.emplace_back(
        command, ChildOptions{.output = file("report"),
                              .errors = file("log"),
                              .variables = {fmt::format("TANDEM_RANK={}", rank),
                                            fmt::format("TANDEM_RANKS={}", arguments.options.ranks),
                                            fmt::format("TANDEM_PORT={}", port_of(listener)),
                                            fmt::format("TANDEM_LISTENER={}", listener.get()),
                                            "TANDEM_LAUNCH=" + token},
                              .inherited = rank == 0 ? listener.get() : -1});
  }
}

ExitCode run_ranks(const Arguments& arguments, const ScratchFolder* folder) {
  std::deque<ChildProcess> ranks;
  start_ranks(arguments, folder, ranks);
  std::optional<ExitCode> code;
  std::optional<Stopwatch> since_failure;
  std::vector<bool> has_ended(ranks.size());
  while (std::ranges::count(has_ended, false) > 0 &&
         (!since_failure || since_failure->seconds() < kGraceSeconds)) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    for (size_t rank = 0; rank < ranks.size(); ++rank) {
      const std::optional<ChildEnd>& end = ranks[rank].wait_for(0);
      if (!end || has_ended[rank]) continue;
      has_ended[rank] = true;
      if (end->exit_code == 0) continue;
      if (end->signal != 0) print_status("error: rank {} ended with {}\n", rank, end->describe());
      if (!code)
        code = end->signal != 0 ? ExitCode::kFailed : static_cast<ExitCode>(end->exit_code);
      // After an interrupt, the others are writing their files.
      if (!since_failure && static_cast<ExitCode>(end->exit_code) != ExitCode::kInterrupted)
        since_failure.emplace();
    }
  }
  return code.value_or(ExitCode::kDone);
}

}  // namespace

ExitCode launch_ranks(const Arguments& arguments) {
  if (!arguments.command_line.empty()) return run_ranks(arguments, nullptr);
  const ScratchFolder folder;
  const ExitCode code = run_ranks(arguments, &folder);
  const MappedFile log(folder / "log.0");
  if (code != ExitCode::kDone && code != ExitCode::kInterrupted) {
    const std::string error = error_in(log.bytes());
    Failure{code, error.empty() ? "a rank has crashed" : error}.raise();
  }
  tell(MessageKind::kText, log.bytes());
  tell(MessageKind::kJson, MappedFile(folder / "report.0").bytes());
  return code;
}

}  // namespace tandem
