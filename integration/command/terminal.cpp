#include "terminal.h"

#include <fmt/format.h>
#include <indicators/progress_bar.hpp>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <utility>

namespace tandem::command {
namespace {

using namespace std::chrono_literals;

constexpr auto kBarInterval = 100ms;
constexpr auto kLineInterval = 30'000ms;
constexpr int kBarWidth = 12;
constexpr const char* kEraseRestOfLine = "\033[K";
constexpr unsigned kMostSecondsToLeave = 5;

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

// A reader that has gone away must not end the training, so a failure waits for the last flush.
void write_to(std::FILE* stream, std::string_view text) {
  if (stream == nullptr) return;
  std::fwrite(text.begin(), 1, text.size(), stream);
  std::fflush(stream);
}

}  // namespace

Terminal::Terminal(Streams streams) : streams_(streams) {
  namespace option = indicators::option;
  if (!is_terminal()) return;
  bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{kBarWidth},
                                                   option::Stream{std::cerr});
}

Terminal::~Terminal() = default;

void Terminal::heard(MessageKind kind, std::string_view text) {
  wipe_bar();
  switch (kind) {
    case MessageKind::kWarning:
      return write_to(stderr, fmt::format("warning: {}\n", text));
    case MessageKind::kNotice:
      return write_to(stderr, fmt::format("notice: {}\n", text));
    case MessageKind::kStatus:
      return write_to(stderr, text);
    case MessageKind::kText:
      return write_to(streams_.text, text);
    case MessageKind::kJson:
      return write_to(streams_.json, text);
  }
}

void Terminal::advanced(std::string_view activity, double done, std::string_view detail) {
  if (done >= 1) {
    wipe_bar();
    activity_.clear();
    return;
  }
  const Clock::time_point now = Clock::now();
  const bool is_new = activity != activity_;
  if (is_new) {
    activity_ = activity;
    started_ = now;
    first_done_ = done;
  }
  if (!(is_new && bar_) && now - shown_ < (bar_ ? kBarInterval : kLineInterval)) return;
  shown_ = now;
  std::string text(detail);
  if (done > first_done_) {
    const int64_t left = std::llround((now - started_) / 1.0s * (1 - done) / (done - first_done_));
    text += fmt::format(", {}:{:02} left", left / 60, left % 60);
  }
  if (!bar_) return write_to(stderr, fmt::format("{}: {}\n", activity_, text));
  bar_->set_option(indicators::option::PrefixText{activity_ + " "});
  bar_->set_option(indicators::option::PostfixText{text});
  bar_->set_progress(static_cast<size_t>(100 * done));
  // From the start of the line, another process's message overwrites the bar instead of trailing
  // it.
  std::cerr << '\r' << std::flush;
  is_drawn_ = true;
}

void Terminal::job_failed(const Failure& failure, bool is_news,
                          const std::function<void()>& leave) {
  alarm(kMostSecondsToLeave);
  if (is_news) print_failure(failure);
  leave();
  _exit(static_cast<int>(failure.code));
}

void Terminal::wipe_bar() {
  if (std::exchange(is_drawn_, false)) std::cerr << '\r' << kEraseRestOfLine << std::flush;
}

void print_failure(const Failure& failure) {
  const auto& [code, message] = failure;
  std::fprintf(stderr, "%s%s%s", code == ExitCode::kInterrupted ? "" : "error: ", message.c_str(),
               message.ends_with('\n') ? "" : "\n");
}

}  // namespace tandem::command
