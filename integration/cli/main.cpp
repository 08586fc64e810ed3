#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <ctime>

#include "integration/cli/commands.h"
#include "runtime/error.h"

namespace tandem {
namespace {

// One Ctrl-C may arrive twice, from the terminal and from a parent that passes it on.
constexpr time_t kSameRequestSeconds = 2;
std::atomic<time_t> first_request = 0;

void request_stop(int /*signal*/) {
  const int error = errno;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC, &now);
  if (!interrupt_requested()) {
    first_request = now.tv_sec;
    set_interrupt_requested(true);
    constexpr std::string_view kMessage = "\nstopping; Ctrl-C again quits without saving\n";
    if (isatty(STDERR_FILENO) != 0) {
      std::ignore = write(STDERR_FILENO, kMessage.begin(), kMessage.size());
    }
  } else if (now.tv_sec - first_request >= kSameRequestSeconds) {
    _exit(static_cast<int>(ExitCode::kInterrupted));
  }
  errno = error;
}

void handle_signals() {
  struct sigaction action{};
  action.sa_handler = request_stop;
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  // Ctrl-C also ends the `tee` that reads our output, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
  // A file past the size limit then fails like one on a full disk, and leaves nothing behind.
  std::signal(SIGXFSZ, SIG_IGN);
}

ExitCode run(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::kSweep:
      return run_sweep(arguments);
    case Command::kTune:
      return run_tune(arguments);
    case Command::kVerify:
      return run_verify(arguments);
    case Command::kCompile:
      return run_compile(arguments);
    case Command::kCompileSweep:
      return run_compile_sweep(arguments);
    case Command::kRun:
      return run_inference(arguments);
    case Command::kPlan:
      return run_plan(arguments);
    case Command::kMaxBatch:
      return run_max_batch(arguments);
    case Command::kFit:
      return run_fit(arguments);
    case Command::kDoctor:
      return run_doctor(arguments);
    case Command::kProfile:
      return run_profile(arguments);
    case Command::kDiff:
      return run_diff(arguments);
    case Command::kMassif:
      return run_massif(arguments);
    case Command::kTrain:
      break;
  }
  return run_train(arguments);
}

ExitCode run_and_catch(int argc, char** argv) try {
  const std::optional<Arguments> arguments = parse_arguments({argv, argv + argc});
  const ExitCode code = arguments ? run(*arguments) : ExitCode::kDone;
  std::fflush(stdout);
  if (std::ferror(stdout) != 0 && code == ExitCode::kDone) {
    fail<Error>("cannot write the results to stdout");
  }
  return code;
} catch (...) {
  const auto [code, message] = current_failure();
  std::fprintf(stderr, "%s%s%s", code == ExitCode::kInterrupted ? "" : "error: ", message.c_str(),
               message.ends_with('\n') ? "" : "\n");
  return code;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  tandem::handle_signals();
  return static_cast<int>(tandem::run_and_catch(argc, argv));
}
