// Which of two sides is faster, from steps that took turns.
#pragma once

#include <cstdint>
#include <string_view>

#include "profiler/analysis/statistics.h"

namespace tandem::profiler {

// The two sides' seconds for a sample, in turns that were close in time.
struct Pair {
  double first = 0;
  double second = 0;
};
// The pairs of one process of each side.
using Round = std::vector<Pair>;

enum class Verdict : uint8_t { kFaster, kSlower, kSame, kUndecided };
std::string_view format_as(Verdict verdict);
// Of the second side, whose speed over the first's this is.
Verdict verdict_on(const Estimate& speed_up);

enum class Gate : uint8_t { kPass, kFail, kCannotTell };
std::string_view format_as(Gate gate);
// Whether the second side takes more than this fraction longer.
Gate gate_on(const Estimate& speed_up, double most_slowdown);

struct Comparison {
  // It is the second rate over the first.
  Estimate speed_up;
  double first_rate = 0;
  double second_rate = 0;
  int64_t pairs = 0;
  int64_t rounds = 0;
};

// A pair's ratio cancels the machine's drift, and the fifths of the ratios at both ends are left
// out, since a burst strikes one turn of a pair. The interval is a jackknife's over the rounds: all
// that the pairs of a round share, such as a busy spell or where a process's pages fell, then
// counts once. With one round there is none.
Comparison compare_rounds(std::span<const Round> rounds);

}  // namespace tandem::profiler
