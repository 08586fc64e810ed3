#include "integration/harness/match.h"

#include <sstream>

#include "integration/harness/tournament.h"
#include "profiler/files/profile_file.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/scratch_folder.h"
#include "runtime/session.h"
#include "runtime/stopwatch.h"
#include "tandem/failure.h"

namespace tandem {
namespace {

// More rounds average over more processes, but each takes time to start.
constexpr int64_t kUsualRounds = 5;
constexpr int64_t kMostRounds = 16;
// Even where a step takes longer than the time allows.
constexpr int64_t kLeastRounds = 3;
constexpr double kLeastRoundSeconds = 1.5;
constexpr std::array kSideNames{"first", "second"};

[[noreturn]] void throw_failure(const Measurement& run, std::string_view name,
                                const MatchSide& side) {
  if (run.exit_code == kNotStarted) fail("--{}-program: cannot run {}", name, side.program);
  const std::string message = fmt::format("the {} side: {}", name, run.reason);
  if (run.status == "oom") throw OutOfMemory(message);
  run.exit_code == static_cast<int>(ExitCode::kBadInput) ? throw InputError(message)
                                                         : throw Error(message);
}

class Match {
 public:
  explicit Match(const MatchOptions& options)
      : options_(options),
        tournament_({.meanwhile = [this] { show_progress(); }}, Tournament::Needs::kAllSides) {}

  MatchResult play() && {
    const double seconds = options_.explains ? options_.seconds / 2 : options_.seconds;
    play_timed_rounds(seconds);
    if (options_.explains) play_profiled_rounds(seconds);
    for (std::string& difference :
         describe_differences(result_.reports[0].work, result_.reports[1].work))
      add_warning("the sides do different work: " + difference);
    if (const std::string& reason = tournament_.reason_to_run_apart(); !reason.empty()) {
      result_.took_turns = false;
      add_warning("the sides ran one after another, so the interval is wider: " + reason);
    }
    return std::move(result_);
  }

 private:
  void play_timed_rounds(double seconds) {
    std::vector<profiler::Round> rounds;
    int64_t planned = options_.rounds.value_or(kUsualRounds);
    while (std::ssize(rounds) < planned) {
      detail_ = fmt::format("round {}", rounds.size() + 1);
      const Stopwatch clock;
      const double spent_before = spent_;
      std::vector<RunOutcome> outcomes =
          play_round((seconds - spent_) / static_cast<double>(planned - std::ssize(rounds)), false);
      rounds.push_back(
          pair_turns(outcomes[0].measurement.main_turns(), outcomes[1].measurement.main_turns()));
      for (size_t side = 0; side < outcomes.size(); ++side) {
        result_.reports.at(side) = *std::move(outcomes[side].report);
        result_.runs.at(side).push_back(std::move(outcomes[side].measurement));
      }
      if (options_.rounds) continue;
      const double timed = spent_ - spent_before;
      const double length = std::max(2 * (clock.seconds() - timed), kLeastRoundSeconds);
      const int64_t more = std::llround(std::floor(std::max(seconds - spent_, 0.0) / length));
      planned = std::clamp(std::ssize(rounds) + more, kUsualRounds, kMostRounds);
      const double lap = timed / static_cast<double>(std::max<size_t>(rounds.back().size(), 1));
      if (spent_ + lap > seconds) planned = kLeastRounds;
    }
    if (std::ranges::all_of(rounds, &profiler::Round::empty))
      fail("no full batch was timed: give more data or steps");
    result_.comparison = profiler::compare_rounds(rounds);
  }

  void play_profiled_rounds(double seconds) {
    Explanation& explanation = result_.explanation.emplace();
    auto& [first, second] = explanation.profiles;
    std::vector<profiler::Diff> diffs;
    const int64_t planned = std::min(result_.comparison.rounds, kUsualRounds);
    for (int64_t round = 0; round < planned; ++round) {
      detail_ = fmt::format("profile {}/{}", round + 1, planned);
      play_round(seconds / static_cast<double>(planned), true);
      first = profiler::read_profile(file_of(0, "profile"));
      second = profiler::read_profile(file_of(1, "profile"));
      diffs.push_back(diff_profiles(first, second, options_.layer_depth));
    }
    explanation.diff = mean_of_rounds(diffs);
  }

  std::filesystem::path file_of(size_t side, std::string_view kind) const {
    return scratch_ / fmt::format("{}-{}.json", kSideNames.at(side), kind);
  }

  std::vector<RunOutcome> play_round(double seconds, bool profiles) {
    std::vector<RunOrder> orders;
    for (const auto& [program, own] : options_.sides) {
      const size_t side = orders.size();
      // Only the time matters, and random weights would be refused an accuracy.
      std::vector<std::string> flags{"--no-metrics=yes"};
      flags.insert(flags.end(), options_.shared_flags.begin(), options_.shared_flags.end());
      flags.insert(flags.end(), own.begin(), own.end());
      if (profiles) flags.push_back("--dump-prof=" + file_of(side, "profile").string());
      orders.push_back({program, std::move(flags), file_of(side, "report"), file_of(side, "log")});
    }
    std::vector<RunOutcome> outcomes = tournament_.play_round(orders, seconds);
    for (size_t side = 0; side < outcomes.size(); ++side) {
      const Measurement& run = outcomes[side].measurement;
      if (run.status == "skipped") continue;
      if (!run.is_ok()) throw_failure(run, kSideNames.at(side), options_.sides.at(side));
      spent_ += run.timed_seconds;
      pass_on_warnings(side);
    }
    return outcomes;
  }

  void pass_on_warnings(size_t side) {
    constexpr std::string_view kMark = "warning: ";
    std::istringstream log{std::string(MappedFile(file_of(side, "log")).bytes())};
    for (std::string line; std::getline(log, line);) {
      if (line.starts_with(kMark))
        add_warning(fmt::format("the {} side: {}", kSideNames.at(side), line.substr(kMark.size())));
    }
  }

  void add_warning(std::string text) {
    if (std::ranges::count(result_.warnings, text) == 0)
      result_.warnings.push_back(std::move(text));
  }

  void show_progress() const {
    tandem::show_progress("comparing", std::min(spent_ / options_.seconds, 0.99), detail_);
  }

  const MatchOptions& options_;
  ScratchFolder scratch_;
  Tournament tournament_;
  // In timed steps.
  double spent_ = 0;
  std::string detail_;
  MatchResult result_;
};

}  // namespace

MatchResult play_match(const MatchOptions& options) { return Match(options).play(); }

}  // namespace tandem
