#include "integration/harness/tournament.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/session.h"
#include "tandem/compare.h"

namespace tandem {
namespace {

// A spell in which the machine favours one side then counts once.
constexpr int kStretches = 10;

double seconds_for_a_call(const std::function<void()>& function, Stream& stream) {
  throw_if_interrupted();
  const Stopwatch clock;
  int calls = 0;
  for (; calls == 0 || clock.seconds() < kLeastTurnSeconds; ++calls) {
    function();
    stream.synchronize();
  }
  return clock.seconds() / calls;
}

}  // namespace

SpeedUp compare(const std::function<void()>& first, const std::function<void()>& second,
                double seconds, Device device) {
  if (!(seconds > 0) || std::isinf(seconds))
    fail("compare: the time must be above zero and finite, not {}", seconds);
  const std::array sides{&first, &second};
  TurnOrder order;
  const auto lap = [&] {
    std::array<double, 2> times{};
    for (const size_t side : order.next_lap(sides.size()))
      times.at(side) = seconds_for_a_call(*sides.at(side), device.backend().stream());
    return profiler::Pair{times[0], times[1]};
  };
  // One compiles, and one lets the allocator's cache settle.
  lap();
  lap();
  std::vector<profiler::Round> rounds;
  for (const Stopwatch clock; rounds.size() < kStretches;) {
    profiler::Round& round = rounds.emplace_back(1, lap());
    const auto number = static_cast<double>(rounds.size());
    while (clock.seconds() < seconds * number / kStretches) round.push_back(lap());
    show_progress("comparing", number / kStretches, fmt::format("round {}", number));
  }
  const profiler::Comparison found = profiler::compare_rounds(rounds);
  return {found.speed_up.value, found.speed_up.low, found.speed_up.high, found.pairs,
          std::string(format_as(verdict_on(found.speed_up)))};
}

}  // namespace tandem
