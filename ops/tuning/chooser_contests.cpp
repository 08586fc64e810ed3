// The chooser's part in contests.
#include <algorithm>
#include <limits>

#include "ops/tuning/chooser.h"
#include "ops/tuning/contraction_contest.h"
#include "ops/tuning/measure.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

constexpr std::string_view kTogether = "together";
// One of our own kernels that leads by this much alone leads with its loops too.
constexpr double kClearLead = 1.03;
// Loops apart have cost more than this in every contest that was tried, and each lengthens
// start-up.
constexpr double kLeadWorthAContest = 1.1;
// About what a layer's two gradients gain by sharing their reads.
constexpr double kLeadOverAPair = 1.4;

int64_t bytes_moved_by(const std::vector<Entrant>& side) {
  int64_t bytes = 0;
  for (const Entrant& entrant : side) bytes += entrant.candidate.traffic().bytes;
  return bytes;
}

}  // namespace

bool KernelChooser::prefers_together(const Contest& contest, int64_t room) {
  if (!policy_.fast_run && policy_.preferred_family.empty()) return false;
  const auto is_pinned = [&](const Problem& problem) {
    return !pinned_algorithms(policy_.pins, problem, contest.layer).empty();
  };
  if (std::ranges::any_of(contest.apart, is_pinned)) return false;

  std::string key = "contest";
  for (const Problem& problem : contest.together) key += " " + problem.text();
  if (const auto known = decided_.choices.find(key); known != decided_.choices.end())
    return known->second == kTogether;
  if (!std::ranges::all_of(contest.together, std::bind_front(&KernelChooser::can_run, this)))
    return false;
  if (!policy_.fast_run) return true;

  const auto remembered = policy_.remembered.find(key);
  const std::optional<bool> wins = remembered != policy_.remembered.end()
                                       ? remembered->second == kTogether
                                       : wins_together(contest, room);
  if (wins) decided_.choices[key] = *wins ? kTogether : "apart";
  // Apart, the step takes more memory, so a plan without timings stays an upper bound.
  return wins.value_or(false);
}

std::optional<bool> KernelChooser::wins_together(const Contest& contest, int64_t room) try {
  const auto enter = [&](const std::vector<Problem>& problems, std::vector<Entrant>& side) {
    for (const Problem& problem : problems) {
      const int64_t for_workspace = room - operand_bytes(problem);
      if (!fits(problem, for_workspace)) return false;
      side.push_back({problem, choose(problem, contest.layer, for_workspace)});
    }
    return true;
  };
  BothWays<Entrant> entrants;
  if (!enter(contest.apart, entrants.apart) || !enter(contest.together, entrants.together))
    return false;
  if (contest.together[0].device.backend().is_absent())
    return bytes_moved_by(entrants.together) < bytes_moved_by(entrants.apart);

  const Stopwatch stopwatch;
  const std::optional<ContestTimes> times = times_of(entrants, room);
  tune_seconds_ += stopwatch.seconds();
  if (!times) {
    decided_.untimed.insert(contest.together[0].text());
    return std::nullopt;
  }
  return times->together < times->apart;
} catch (const Interrupted&) {
  throw;
} catch (const OutOfMemory&) {
  throw;
} catch (const Error& error) {
  warn(fmt::format("fast-run leaves out a fusion: {}", error.what()));
  return false;
}

bool KernelChooser::charge_for_loops(const Problem& timed, std::vector<Trial>& trials,
                                     int64_t room) const {
  const auto best_that = [&](bool fuses) {
    const Trial* best = nullptr;
    for (const Trial& trial : trials) {
      if (trial.rejection.empty() && table_.fuses(trial.algorithm) == fuses &&
          (best == nullptr || trial.seconds < best->seconds))
        best = &trial;
    }
    return best;
  };
  const Trial* own = best_that(true);
  const Trial* library = best_that(false);
  if (!timed.with_loops || own == nullptr || library == nullptr ||
      own->seconds * kClearLead < library->seconds)
    return true;

  std::optional<Candidate> rival = table_.find(timed, library->algorithm);
  if (!rival) return true;
  const BothWays<Entrant> entrants = contraction_contest(timed, own->algorithm, *std::move(rival));
  const auto for_libraries = [&](const auto& change) {
    for (Trial& trial : trials) {
      if (trial.rejection.empty() && !table_.fuses(trial.algorithm)) change(trial);
    }
    return true;
  };
  if (timed.would_be_paired && own->seconds < library->seconds * kLeadOverAPair) {
    return for_libraries(
        [](Trial& trial) { trial.rejection = "it would keep the layer's two gradients apart"; });
  }
  if (entrants.apart.size() == 1) return true;
  if (own->seconds < library->seconds * kLeadWorthAContest) {
    return for_libraries(
        [](Trial& trial) { trial.rejection = "it cannot fuse, and is not a tenth faster"; });
  }
  const int64_t operands = operand_bytes(timed);
  const std::optional<ContestTimes> times =
      times_of(entrants, std::min(room, std::numeric_limits<int64_t>::max() - operands) + operands);
  if (!times && policy_.is_dry_run && !policy_.tunes_when_dry) return false;
  if (!times) {
    return for_libraries(
        [](Trial& trial) { trial.rejection = "there is no room to time it with its loops"; });
  }
  const double charge = times->apart - times->together + own->seconds - library->seconds;
  return for_libraries([&](Trial& trial) { trial.unfused_seconds = std::max(charge, 0.0); });
}

std::optional<ContestTimes> KernelChooser::times_of(const BothWays<Entrant>& entrants,
                                                    int64_t room) const {
  if (const std::optional<ContestTimes> cached = cached_contest(entrants)) return cached;
  if ((policy_.is_dry_run && !policy_.tunes_when_dry) || contest_bytes(entrants) > room)
    return std::nullopt;
  return time_contest(entrants);
}

}  // namespace tandem
