#pragma once

// The flags of `tandem profile`, `tandem diff` and `tandem compare`.

#include "integration/harness/match.h"
#include "integration/io/flag_table.h"
#include "profiler/analysis/selection.h"
#include "profiler/analysis/statistics.h"

namespace tandem {

enum class ProfileSection : uint8_t { kSummary, kDevice, kHost };

struct AnalysisOptions {
  std::filesystem::path first;
  std::filesystem::path second;
  profiler::Query query;
  // Each table has a default of its own.
  std::optional<size_t> top;
  std::optional<ProfileSection> only;
  bool shows_host = false;
  bool shows_copies = false;
  bool only_names = false;
  bool shows_roofline = false;
  bool shows_memory = false;
  bool shows_fusion = false;
  std::filesystem::path html;
  std::vector<int64_t> projected_ranks;
  std::optional<double> bytes_per_second;
  std::optional<double> latency_seconds;
  // These two are fractions.
  std::optional<double> fail_over;
  double drift = profiler::kDriftBetweenRuns;
};

void add_profile_flags(const FlagGroup& flags, AnalysisOptions& options);
void add_diff_flags(const FlagGroup& flags, AnalysisOptions& options);
void add_compare_flags(const FlagGroup& flags, MatchOptions& match, AnalysisOptions& options);

}  // namespace tandem
