#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

// As a child's program, this stands for `own_command()`.
inline constexpr const char* kOwnCommand = "(tandem)";
inline constexpr int kNotStarted = 127;

struct ChildOptions {
  // Files that replace its stdout and stderr. Empty to share ours.
  std::filesystem::path output;
  std::filesystem::path errors;
  // As "NAME=value".
  std::vector<std::string> variables;
  // A descriptor that it inherits, or -1.
  int inherited = -1;
  // Pausing and killing then reach its own children too.
  bool leads_group = false;
};

struct ChildEnd {
  // -1 if a signal ended it.
  int exit_code = -1;
  int signal = 0;

  // Such as "signal 9 (Killed)".
  std::string describe() const;
};

// It is killed at the end of the scope, and when this process ends in any way.
class ChildProcess {
 public:
  // The first word is the program, which is looked for on PATH.
  ChildProcess(std::vector<std::string> command, const ChildOptions& options = {});
  ~ChildProcess() { kill(); }
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;

  // Empty if it still runs after this long. An interrupt is passed on to it.
  const std::optional<ChildEnd>& wait_for(double seconds);
  // Throws Interrupted, once the child has ended, if there has been an interrupt.
  ChildEnd wait();
  void kill();
  // It has stopped, with threads that would spin, by the time this returns.
  void pause() const;
  void resume() const;

 private:
  void reap(int flags);

  void send(int signal) const;

  pid_t id_;
  bool leads_group_;
  bool was_interrupted_ = false;
  std::optional<ChildEnd> end_;
};

}  // namespace tandem
