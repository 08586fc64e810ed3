#include "signals.h"
#include "terminal.h"

namespace tandem::command {
namespace {

ExitCode run(const Request& request, const std::vector<std::string>& command_line) {
  const auto terminal = std::make_shared<Terminal>(choose_streams(request));
  // The link reaches this very program even if a new build has replaced its file.
  const Session session({.listener = terminal, .command = "/proc/self/exe"});
  cancel_on_signals(session);
  const InSession entered(session);
  const std::unique_ptr<Terminal, void (*)(Terminal*)> tidies(
      terminal.get(), [](Terminal* self) { self->wipe_bar(); });
  return run_command(request.command, request.options, command_line).code;
}

ExitCode run_and_catch(int argc, char** argv) try {
  ignore_broken_outputs();
  const std::vector<std::string> command_line(argv, argv + argc);
  const std::optional<Request> request = parse_command_line(command_line);
  const ExitCode code = request ? run(*request, command_line) : ExitCode::kDone;
  std::fflush(stdout);
  if (std::ferror(stdout) != 0 && code == ExitCode::kDone)
    throw Error("cannot write the results to stdout");
  return code;
} catch (...) {
  const Failure failure = current_failure();
  print_failure(failure);
  return failure.code;
}

}  // namespace
}  // namespace tandem::command

int main(int argc, char** argv) {
  tandem::unbind_new_threads();
  return static_cast<int>(tandem::command::run_and_catch(argc, argv));
}
