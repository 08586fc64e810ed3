#include "signals.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <ctime>
#include <tuple>

namespace tandem::command {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// One request may arrive twice: at once from `timeout`, which signals its child and then its group,
// or from the terminal and then from a parent that passes it on.
constexpr auto kEchoOfOneSender = 100ms;
constexpr auto kEchoOfAnother = 2s;

std::atomic<Clock::time_point> first_time{};
std::atomic<pid_t> first_sender = 0;
// Never destroyed, since a signal may come at any time.
const Session* cancelled = nullptr;
// It sends SIGTERM.
timer_t reminder{};

void remind_after(std::chrono::nanoseconds delay) {
  const itimerspec when{.it_value = {.tv_sec = delay / 1s, .tv_nsec = (delay % 1s).count()}};
  timer_settime(reminder, 0, &when, nullptr);
}

void request_stop(int /*signal*/, siginfo_t* details, void* /*context*/) {
  const int error = errno;
  const Clock::time_point now = Clock::now();
  if (Clock::time_point first{}; first_time.compare_exchange_strong(first, now)) {
    first_sender = details->si_pid;
    cancelled->cancel();
    constexpr std::string_view kMessage = "\nstopping; Ctrl-C again quits without saving\n";
    if (isatty(STDERR_FILENO) != 0) {
      std::ignore = write(STDERR_FILENO, kMessage.begin(), kMessage.size());
    }
  } else if (now - first >= kEchoOfAnother) {
    _exit(static_cast<int>(ExitCode::kInterrupted));
  } else if (now - first >= kEchoOfOneSender && details->si_pid == first_sender) {
    // A hasty second request counts too, but leaves a step that is not stuck the time to save.
    remind_after(first + kEchoOfAnother - now);
  }
  errno = error;
}

}  // namespace

void cancel_on_signals(const Session& session) {
  cancelled = new Session(session);
  sigevent event{.sigev_signo = SIGTERM, .sigev_notify = SIGEV_SIGNAL};
  timer_create(CLOCK_MONOTONIC, &event, &reminder);
  struct sigaction action{};
  action.sa_sigaction = request_stop;
  action.sa_flags = SA_RESTART | SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
}

void ignore_broken_outputs() {
  // Ctrl-C also ends the `tee` that reads our output, and the checkpoint must still be written.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

}  // namespace tandem::command
