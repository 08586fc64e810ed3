#include "integration/process/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <thread>

#include "integration/process/own_command.h"
#include "runtime/affinity.h"
#include "runtime/descriptor.h"
#include "runtime/error.h"
#include "runtime/session.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

FileDescriptor create(const std::filesystem::path& path) {
  if (path.empty()) return FileDescriptor();
  FileDescriptor file(
      open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_APPEND | O_CLOEXEC, 0666));
  if (!file) fail<Error>("cannot write {}: {}", path.string(), std::strerror(errno));
  return file;
}

std::vector<char*> pointers_to(std::vector<std::string>& words) {
  std::vector<char*> pointers(words.size() + 1);
  for (size_t i = 0; i < words.size(); ++i) pointers[i] = words[i].data();
  return pointers;
}

std::vector<std::string> environment_with(const std::vector<std::string>& changes) {
  const auto name_of = [](std::string_view entry) { return entry.substr(0, entry.find('=')); };
  std::vector<std::string> all = changes;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    if (std::ranges::count(changes, name_of(*entry), name_of) == 0) all.emplace_back(*entry);
  }
  return all;
}

}  // namespace

std::string ChildEnd::describe() const {
  return signal != 0 ? fmt::format("signal {} ({})", signal, strsignal(signal))
                     : fmt::format("exit code {}", exit_code);
}

ChildProcess::ChildProcess(std::vector<std::string> command, const ChildOptions& options)
    : leads_group_(options.leads_group) {
  const std::string program = command.at(0) == kOwnCommand ? own_command().string() : command[0];
  if (command[0] == kOwnCommand) command[0] = "tandem";
  std::vector<std::string> variables = options.variables;
  if (const auto& folder = current_session().common->cache_dir; folder && !folder->empty())
    variables.push_back("TANDEM_CACHE_DIR=" + folder->string());
  variables = environment_with(variables);
  const std::vector<char*> argv = pointers_to(command);
  const std::vector<char*> envp = pointers_to(variables);
  const FileDescriptor output = create(options.output);
  const FileDescriptor errors = create(options.errors);
  const cpu_set_t cpus = process_cpus();

  const pid_t parent = getpid();
  id_ = fork();
  if (id_ < 0) fail<Error>("cannot start a process: {}", std::strerror(errno));
  // Both processes do it, since either may run first.
  if (leads_group_) setpgid(id_, id_);
  if (id_ > 0) return;
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  sched_setaffinity(0, sizeof cpus, &cpus);
  if (output) dup2(output.get(), STDOUT_FILENO);
  if (errors) dup2(errors.get(), STDERR_FILENO);
  if (options.inherited >= 0) fcntl(options.inherited, F_SETFD, 0);
  if (getppid() == parent) execvpe(program.c_str(), argv.data(), envp.data());
  _exit(kNotStarted);
}

void ChildProcess::reap(int flags) {
  int status = 0;
  if (end_ || waitpid(id_, &status, flags) == 0) return;
  end_ = WIFSIGNALED(status) ? ChildEnd{.signal = WTERMSIG(status)} : ChildEnd{WEXITSTATUS(status)};
}

const std::optional<ChildEnd>& ChildProcess::wait_for(double seconds) {
  for (const Stopwatch clock;; std::this_thread::sleep_for(std::chrono::milliseconds(20))) {
    reap(WNOHANG);
    if (!end_ && interrupt_requested() && !std::exchange(was_interrupted_, true))
      ::kill(id_, SIGINT);
    if (end_ || clock.seconds() >= seconds) return end_;
  }
}

ChildEnd ChildProcess::wait() {
  wait_for(std::numeric_limits<double>::infinity());
  throw_if_interrupted();
  return *end_;
}

void ChildProcess::kill() {
  const bool was_alive = !end_;
  send(SIGKILL);
  reap(0);
  // Behind a wrapper script, the real work holds its memory a little longer.
  constexpr double kMostSeconds = 2;
  for (const Stopwatch clock;
       was_alive && leads_group_ && ::kill(-id_, 0) == 0 && clock.seconds() < kMostSeconds;)
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
}

void ChildProcess::pause() const {
  send(SIGSTOP);
  siginfo_t change{};
  if (!end_) waitid(P_PID, id_, &change, WSTOPPED | WEXITED | WNOWAIT);
}

void ChildProcess::resume() const { send(SIGCONT); }

void ChildProcess::send(int signal) const {
  if (!end_) ::kill(leads_group_ ? -id_ : id_, signal);
}

}  // namespace tandem
