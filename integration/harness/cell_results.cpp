#include "integration/harness/cell_results.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "integration/harness/tournament.h"
#include "profiler/profile.h"

namespace tandem {
namespace {

// For each repeat.
std::vector<double> column_of(const Cell& cell, auto field) {
  std::vector<double> values;
  for (size_t i = 1; !cell.has_failed() && i < cell.runs.size(); ++i)
    values.push_back(static_cast<double>(cell.runs[i].*field));
  return values;
}

CellResult summarize_cell(const Cell& cell) {
  CellResult result{
      .cell = &cell,
      .peak_bytes = profiler::median(column_of(cell, &Measurement::peak_bytes)),
      .peak_resident_bytes = profiler::median(column_of(cell, &Measurement::peak_resident_bytes)),
      .startup_seconds = profiler::median(column_of(cell, &Measurement::startup_seconds))};
  for (size_t i = 0; i < kMetrics.size(); ++i) {
    MetricResult& metric = result.metrics.at(i);
    metric.samples = column_of(cell, kMetrics.at(i).ips);
    std::erase(metric.samples, 0);
    metric.ips = profiler::estimate_rate(metric.samples);
  }
  return result;
}

// Runs that did not take turns make one pair.
Estimate speed_up_over(const CellResult& baseline, const CellResult& result, size_t number) {
  const Metric& metric = kMetrics.at(number);
  const size_t runs = result.cell->runs.size();
  if (runs < 3)
    return {result.metrics.at(number).ips.value / baseline.metrics.at(number).ips.value};
  std::vector<profiler::Round> rounds;
  for (size_t i = 1; i < runs; ++i) {
    const Measurement& first = baseline.cell->runs.at(i);
    const Measurement& second = result.cell->runs[i];
    profiler::Round& pairs = rounds.emplace_back();
    if (first.round > 0 && first.round == second.round)
      pairs = pair_turns(first.*metric.turns, second.*metric.turns);
    if (pairs.empty()) pairs.push_back({1 / (first.*metric.ips), 1 / (second.*metric.ips)});
  }
  return profiler::compare_rounds(rounds).speed_up;
}

double ips_for_each_worker(const CellResult& result, size_t metric) {
  return result.metrics.at(metric).ips.value /
         static_cast<double>(result.cell->ranks * std::max(result.last().threads, 1));
}

}  // namespace

std::string_view MetricResult::verdict() const {
  if (!speed_up) return {};
  if (std::isnan(speed_up->low)) return "noise unknown";
  const profiler::Verdict verdict = profiler::verdict_on(*speed_up);
  return verdict == profiler::Verdict::kUndecided ? "within noise" : format_as(verdict);
}

std::vector<CellResult> summarize_sweep(const Sweep& sweep) {
  // The plan alone decides these, so a cell's figures do not change as others finish.
  std::map<std::pair<std::string, int64_t>, const Cell*> fewest_ranks;
  for (const Cell& cell : sweep.cells) {
    const Cell*& fewest = fewest_ranks[{cell.label, cell.batch_size}];
    if (fewest == nullptr || cell.ranks < fewest->ranks) fewest = &cell;
  }

  std::vector<CellResult> results;
  for (const Cell& cell : sweep.cells) {
    if (sweep.runs_left(cell) > 0) continue;
    CellResult& result = results.emplace_back(summarize_cell(cell));
    const CellResult baseline = summarize_cell(sweep.baseline_of(cell));
    const CellResult smallest = summarize_cell(*fewest_ranks.at({cell.label, cell.batch_size}));
    for (size_t i = 0; i < kMetrics.size(); ++i) {
      MetricResult& metric = result.metrics.at(i);
      const auto serves = [&](const CellResult& other) {
        return other.cell != &cell && sweep.runs_left(*other.cell) == 0 &&
               !metric.samples.empty() && !other.metrics.at(i).samples.empty();
      };
      if (serves(baseline)) metric.speed_up = speed_up_over(baseline, result, i);
      if (serves(smallest))
        metric.efficiency = ips_for_each_worker(result, i) / ips_for_each_worker(smallest, i);
    }
  }
  return results;
}

}  // namespace tandem
