#include "profiler/analysis/comparison.h"

#include <algorithm>
#include <array>

namespace tandem::profiler {
namespace {

constexpr double kTrimmedShare = 0.2;
// Speeds within this fraction of each other are the same.
constexpr double kSameWithin = 0.02;

// In logarithms.
struct Observation {
  double speed_up;
  double first_seconds;
  size_t round;
};

// The observations are in the order of their speed-ups. One at the edge of the trim counts in part.
double trimmed_mean(std::span<const Observation> sorted, double Observation::* figure) {
  const auto count = static_cast<double>(sorted.size());
  const double from = kTrimmedShare * count;
  const double to = count - from;
  double sum = 0;
  double place = 0;
  for (const Observation& observation : sorted) {
    sum += observation.*figure * std::max(std::min(place + 1, to) - std::max(place, from), 0.0);
    ++place;
  }
  return sum / (to - from);
}

}  // namespace

std::string_view format_as(Verdict verdict) {
  return std::array{"faster", "slower", "same", "undecided"}.at(static_cast<size_t>(verdict));
}

Verdict verdict_on(const Estimate& speed_up) {
  if (speed_up.low >= 1 - kSameWithin && speed_up.high <= 1 + kSameWithin) return Verdict::kSame;
  if (!speed_up.excludes(1)) return Verdict::kUndecided;
  return speed_up.value > 1 ? Verdict::kFaster : Verdict::kSlower;
}

std::string_view format_as(Gate gate) {
  return std::array{"pass", "fail", "cannot tell"}.at(static_cast<size_t>(gate));
}

Gate gate_on(const Estimate& speed_up, double most_slowdown) {
  const double least = 1 / (1 + most_slowdown);
  if (speed_up.high < least) return Gate::kFail;
  return speed_up.low >= least ? Gate::kPass : Gate::kCannotTell;
}

Comparison compare_rounds(std::span<const Round> rounds) {
  std::vector<Observation> all;
  size_t count = 0;
  for (const Round& round : rounds) {
    for (const auto& [first, second] : round)
      all.push_back({std::log(first / second), std::log(first), count});
    count += round.empty() ? 0 : 1;
  }
  std::ranges::sort(all, {}, &Observation::speed_up);
  const double speed_up = trimmed_mean(all, &Observation::speed_up);

  // The spread of Tukey's pseudo-values is that of independent draws with this mean.
  std::vector<double> pseudo_values;
  for (size_t left_out = 0; count > 1 && left_out < count; ++left_out) {
    std::vector<Observation> rest = all;
    std::erase_if(rest, [&](const Observation& one) { return one.round == left_out; });
    pseudo_values.push_back(speed_up + static_cast<double>(count - 1) *
                                           (speed_up - trimmed_mean(rest, &Observation::speed_up)));
  }
  const double first_rate = std::exp(-trimmed_mean(all, &Observation::first_seconds));
  return {.speed_up = Estimate::around(speed_up, reach_of_mean(pseudo_values)).exp(),
          .first_rate = first_rate,
          .second_rate = first_rate * std::exp(speed_up),
          .pairs = std::ssize(all),
          .rounds = static_cast<int64_t>(count)};
}

}  // namespace tandem::profiler
