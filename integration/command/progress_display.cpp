#include "integration/command/progress_display.h"

#include <fmt/format.h>
#include <indicators/progress_bar.hpp>
#include <unistd.h>

#include <cmath>
#include <cstdlib>
#include <iostream>
#include <utility>

namespace tandem {
namespace {

constexpr double kBarInterval = 0.1;
constexpr double kLineInterval = 30;
constexpr int kBarWidth = 12;
constexpr const char* kEraseRestOfLine = "\033[K";

bool is_terminal() {
  const char* kind = std::getenv("TERM");
  return isatty(STDERR_FILENO) != 0 && (kind == nullptr || std::string_view(kind) != "dumb");
}

}  // namespace

ProgressDisplay::ProgressDisplay() {
  namespace option = indicators::option;
  if (!is_terminal()) return;
  bar_ = std::make_unique<indicators::ProgressBar>(option::BarWidth{kBarWidth},
                                                   option::Stream{std::cerr});
}

ProgressDisplay::~ProgressDisplay() { wipe(); }

void ProgressDisplay::show(std::string_view activity, double done, std::string_view detail) {
  if (done >= 1) {
    wipe();
    activity_.clear();
    return;
  }
  const bool is_new = activity != activity_;
  if (is_new) {
    activity_ = activity;
    since_start_ = {};
    first_done_ = done;
  }
  if (!(is_new && bar_) && since_shown_.seconds() < (bar_ ? kBarInterval : kLineInterval)) return;
  since_shown_ = {};

  std::string text(detail);
  if (done > first_done_) {
    const int64_t left = std::llround(since_start_.seconds() * (1 - done) / (done - first_done_));
    text += fmt::format(", {}:{:02} left", left / 60, left % 60);
  }
  if (bar_) {
    draw_bar(done, text);
  } else {
    std::cerr << fmt::format("{}: {}\n", activity_, text);
  }
}

void ProgressDisplay::draw_bar(double done, std::string_view detail) {
  bar_->set_option(indicators::option::PrefixText{activity_ + " "});
  bar_->set_option(indicators::option::PostfixText{std::string(detail)});
  bar_->set_progress(static_cast<size_t>(100 * done));
  // From the start of the line, a warning overwrites the bar instead of trailing it.
  std::cerr << '\r' << std::flush;
  is_drawn_ = true;
}

void ProgressDisplay::show_tuning(KernelPolicy& policy) {
  policy.on_progress = [this](int done, int total) {
    show("tuning", static_cast<double>(done) / std::max(total, 1),
         fmt::format("convolution {}/{}", done, total));
  };
}

void ProgressDisplay::wipe() {
  if (std::exchange(is_drawn_, false)) std::cerr << '\r' << kEraseRestOfLine << std::flush;
}

}  // namespace tandem
