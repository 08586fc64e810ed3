#include "integration/training/result.h"

#include <algorithm>
#include <set>

#include "profiler/profile.h"
#include "runtime/session.h"

namespace tandem {
namespace {

std::string_view cache_state(const std::vector<const StepRunner*>& runners,
                             const CompileOptions& options) {
  bool made = current_session().compiled_kernels > 0;
  bool found = !made && !options.eager && options.opt_level == 3;
  // Validation finds in the cache what training has just put there.
  std::set<std::string_view> seen;
  for (const StepRunner* runner : runners) {
    for (const TuningRecord& record : runner->tuning()) {
      if (seen.insert(record.problem).second) (record.from_cache ? found : made) = true;
    }
  }
  if (found) return made ? "partly warm" : "warm";
  return made ? "cold" : "unused";
}

}  // namespace

Compilation summarize_compilation(const std::vector<const StepRunner*>& runners,
                                  const CompileOptions& options) {
  Compilation total{.cache_state = cache_state(runners, options)};
  for (const StepRunner* runner : runners) {
    const StepStats& stats = runner->stats();
    total.compiles += stats.compiles;
    total.trace_seconds += stats.trace_seconds;
    total.plan_seconds += stats.plan_seconds;
    total.tune_seconds += stats.tune_seconds;
    total.jit_seconds += stats.jit_seconds;
    total.kernel_seconds += stats.kernel_seconds;
  }
  return total;
}

std::optional<StepTimes> summarize_steps(const std::vector<TimedStep>& steps) {
  if (steps.empty()) return std::nullopt;
  const int64_t full = std::ranges::max(steps, {}, &TimedStep::images).images;
  std::vector<double> seconds;
  for (const TimedStep& step : steps) {
    if (step.images == full) seconds.push_back(step.seconds);
  }
  std::ranges::sort(seconds);
  return StepTimes{.count = std::ssize(seconds),
                   .images = full,
                   .median = profiler::median(seconds),
                   .fastest = seconds.front(),
                   .slowest = seconds.back()};
}

RankWaits summarize_waits(const std::vector<TimedStep>& steps) {
  const auto median_of = [&](auto&& seconds) {
    std::vector<double> values(steps.size());
    std::ranges::transform(steps, values.begin(), seconds, &TimedStep::held_seconds);
    return profiler::median(std::move(values));
  };
  using Held = const std::vector<double>&;
  RankWaits waits{median_of([](Held held) { return std::ranges::min(held); })};
  for (size_t rank = 0; !steps.empty() && rank < steps[0].held_seconds.size(); ++rank) {
    waits.for_slower_seconds.push_back(
        median_of([&](Held held) { return held[rank] - std::ranges::min(held); }));
  }
  return waits;
}

double wait_seconds(const std::vector<TimedStep>& steps) {
  double total = 0;
  for (const TimedStep& step : steps) total += step.wait_seconds;
  return total;
}

}  // namespace tandem
