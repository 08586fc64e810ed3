// The work of `tandem compare`: two sides, over as many rounds as the time allows.
#pragma once

#include <array>

#include "integration/harness/run_process.h"
#include "profiler/analysis/comparison.h"
#include "profiler/analysis/diff.h"

namespace tandem {

struct MatchSide {
  std::string program = kOwnCommand;
  std::vector<std::string> flags;
};

struct MatchOptions {
  std::array<MatchSide, 2> sides;
  // The flags that come before each side's own.
  std::vector<std::string> shared_flags;
  double seconds = 60;
  std::optional<int64_t> rounds;
  // Half of the time then goes to rounds that are profiled, and that the verdict leaves out.
  bool explains = false;
  int layer_depth = 0;
};

struct Explanation {
  profiler::Diff diff;
  // Of the last round.
  std::array<profiler::Profile, 2> profiles;
};

struct MatchResult {
  profiler::Comparison comparison;
  // For each side: the report of its last process, and what each of its processes measured.
  std::array<ReportSummary, 2> reports;
  std::array<std::vector<Measurement>, 2> runs;
  bool took_turns = true;
  std::optional<Explanation> explanation;
  std::vector<std::string> warnings;
};

// Throws what a side that fails would: InputError, OutOfMemory or Error.
MatchResult play_match(const MatchOptions& options);

}  // namespace tandem
