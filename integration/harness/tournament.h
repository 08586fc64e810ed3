// Times several sides against each other. In a round, each side is one fresh process. In a lap,
// each takes one turn while the others sleep.
#pragma once

#include "integration/harness/run_process.h"
#include "integration/harness/turn_order.h"
#include "profiler/analysis/comparison.h"

namespace tandem {

// A side wakes to cold caches. A step that is shorter than this would show that, so its turn has
// several, and the first is not counted.
inline constexpr double kLeastTurnSeconds = 0.025;

class Tournament {
 public:
  // With kAllSides, a round is over when one side is. If one fails to start, the others are
  // "skipped".
  enum class Needs : uint8_t { kAnySide, kAllSides };
  Tournament(RunRules rules, Needs needs) : rules_(std::move(rules)), needs_(needs) {}

  // The outcomes are in the order of the sides. With `seconds`, the round has as many laps as fit
  // in them, and at least one. Without, each side's flags say how long it runs.
  std::vector<RunOutcome> play_round(const std::vector<RunOrder>& sides,
                                     std::optional<double> seconds);

  // Empty while the sides take turns. Otherwise, why each now runs from end to end by itself.
  const std::string& reason_to_run_apart() const { return reason_to_run_apart_; }

 private:
  // Empty if the sides cannot be alive together.
  std::optional<std::vector<RunOutcome>> play_together(const std::vector<RunOrder>& sides,
                                                       const std::vector<size_t>& starts,
                                                       std::optional<double> seconds);
  std::vector<RunOutcome> play_apart(const std::vector<RunOrder>& sides,
                                     const std::vector<size_t>& starts,
                                     std::optional<double> seconds);
  void play_laps(std::vector<std::optional<RunProcess>>& processes, std::vector<Measurement>& turns,
                 std::optional<double> seconds);

  RunRules rules_;
  Needs needs_;
  TurnOrder turns_;
  TurnOrder starts_;
  int64_t rounds_ = 0;
  int64_t steps_in_turn_ = 1;
  // One step of each side, in the last round that they ran apart.
  double seconds_for_a_step_each_ = 0;
  std::string reason_to_run_apart_;
};

// The turns of two runs of one round, lap by lap.
profiler::Round pair_turns(const std::vector<double>& first, const std::vector<double>& second);

}  // namespace tandem
