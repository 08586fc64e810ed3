#include "profiler/analysis/selection.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <regex>

#include "runtime/error.h"
#include "runtime/layer_names.h"

namespace tandem::profiler {
namespace {

// std::regex recurses for each letter, of the pattern and of the name.
constexpr size_t kMostLetters = 1024;
constexpr double kNoFigure = std::numeric_limits<double>::quiet_NaN();

std::regex compile(const std::string& pattern) try {
  if (pattern.size() > kMostLetters) fail("--opr-name is longer than {} characters", kMostLetters);
  return std::regex(pattern);
} catch (const std::regex_error& error) {
  fail("--opr-name {:?} is not a regular expression: {}", pattern, error.what());
}

std::optional<double> time_of(const KernelRecord& kernel, const Query& query, Clock clock) {
  const std::optional<Span>& span = clock == Clock::kDevice ? kernel.device : kernel.host;
  if (!span) return std::nullopt;
  return query.only_lead ? span->lead : span->seconds;
}

// A figure that is unknown takes no part.
double combine(double a, double b, Aggregate aggregate) {
  if (aggregate == Aggregate::kMax) return std::fmax(a, b);
  if (aggregate == Aggregate::kMin) return std::fmin(a, b);
  return std::isnan(a) || std::isnan(b) ? std::fmax(a, b) : a + b;
}

std::vector<Row> group(const std::vector<Row>& rows, const Query& query) {
  std::vector<Row> groups;
  std::map<std::string, size_t> places;
  for (const Row& row : rows) {
    for (const auto& [name, share] : groups_of(*row.kernel, query)) {
      const auto [place, is_new] = places.try_emplace(name, groups.size());
      if (is_new) groups.push_back({name, nullptr, 0, kNoFigure, kNoFigure, kNoFigure});
      Row& total = groups[place->second];
      ++total.count;
      for (const auto figure : {&Row::seconds, &Row::flops, &Row::bytes}) {
        total.*figure = combine(total.*figure, row.*figure * share, query.aggregate);
      }
    }
  }
  if (query.aggregate != Aggregate::kMean) return groups;
  for (Row& total : groups) {
    for (const auto figure : {&Row::seconds, &Row::flops, &Row::bytes})
      total.*figure /= static_cast<double>(total.count);
  }
  return groups;
}

// Ascending, with what is unknown last.
double rank(const Row& row, const Query& query) {
  const double value = std::array{row.seconds, row.flops, row.bytes, row.flops / row.seconds,
                                  row.bytes / row.seconds}
                           .at(static_cast<size_t>(query.order));
  if (!std::isfinite(value)) return std::numeric_limits<double>::infinity();
  return query.ascending ? value : -value;
}

}  // namespace

std::vector<std::pair<std::string, double>> groups_of(const KernelRecord& kernel,
                                                      const Query& query) {
  if (query.grouping == Grouping::kNone) return {{kernel.name, 1}};
  if (query.grouping == Grouping::kAll) return {{"all", 1}};
  if (query.grouping == Grouping::kType) return {{kernel.type, 1}};
  std::map<std::string, double> shares;
  for (const Source& source : kernel.sources) {
    shares[query.grouping == Grouping::kPhase ? source.phase
                                              : layer_of(source, query.layer_depth)] +=
        source.share;
  }
  return {shares.begin(), shares.end()};
}

std::vector<const KernelRecord*> filter_kernels(const Profile& profile, const Query& query,
                                                Clock clock) {
  const std::regex pattern = compile(query.name.value_or(""));
  const auto matches = [&](const std::string& name) {
    return std::regex_search(name.substr(0, kMostLetters), pattern,
                             std::regex_constants::match_continuous);
  };
  std::vector<const KernelRecord*> kernels;
  for (const KernelRecord& kernel : profile.kernels) {
    const std::optional<double> seconds = time_of(kernel, query, clock);
    if (!seconds || *seconds < query.least_seconds || *seconds > query.most_seconds) continue;
    if (!query.types.empty() && std::ranges::count(query.types, kernel.type) == 0) continue;
    if (query.input_dtype &&
        std::ranges::count(kernel.inputs, *query.input_dtype, &Operand::dtype) == 0)
      continue;
    // A fused kernel answers to each of its layers.
    const auto answers = [&](const Source& source) {
      return matches(source.layer) || matches(module_path(source.layer));
    };
    if (query.name && !matches(kernel.name) && std::ranges::none_of(kernel.sources, answers))
      continue;
    kernels.push_back(&kernel);
  }
  return kernels;
}

std::vector<Row> select_rows(const Profile& profile, const Query& query, Clock clock) {
  std::vector<Row> rows;
  for (const KernelRecord* kernel : filter_kernels(profile, query, clock)) {
    rows.push_back({kernel->name, kernel, 1, *time_of(*kernel, query, clock),
                    kernel->flops.value_or(kNoFigure), kernel->bytes});
  }
  if (query.grouping != Grouping::kNone) rows = group(rows, query);
  std::ranges::stable_sort(rows, {}, [&](const Row& row) { return rank(row, query); });
  if (query.top > 0 && rows.size() > query.top) rows.resize(query.top);
  return rows;
}

}  // namespace tandem::profiler
