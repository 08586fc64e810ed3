#pragma once

#include <tandem/session.h>

#include <chrono>

#include "outputs.h"

namespace indicators {
class ProgressBar;
}

namespace tandem::command {

// Prints what the library says. Progress goes to stderr: a bar on a terminal, and a plain line now
// and then elsewhere.
class Terminal final : public Listener {
 public:
  explicit Terminal(Streams streams);
  ~Terminal() override;

  void heard(MessageKind kind, std::string_view text) override;
  void advanced(std::string_view activity, double done, std::string_view detail) override;
  // Ends the process.
  void job_failed(const Failure& failure, bool is_news,
                  const std::function<void()>& leave) override;

  void wipe_bar();

 private:
  using Clock = std::chrono::steady_clock;

  Streams streams_;
  std::string activity_;
  Clock::time_point started_;
  Clock::time_point shown_ = Clock::now();
  // Null unless stderr is a terminal.
  std::unique_ptr<indicators::ProgressBar> bar_;
  bool is_drawn_ = false;
  double first_done_ = 0;
};

void print_failure(const Failure& failure);

}  // namespace tandem::command
