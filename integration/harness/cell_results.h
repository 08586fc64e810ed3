#pragma once

#include <array>
#include <string_view>

#include "integration/harness/sweep.h"
#include "profiler/analysis/comparison.h"

namespace tandem {

using profiler::Estimate;

struct Metric {
  std::string_view key;
  std::string_view title;
  double Measurement::* ips;
  std::vector<double> Measurement::* turns;
};
inline constexpr std::array<Metric, 2> kMetrics{
    {{"train.total_ips", "Training", &Measurement::training_ips, &Measurement::training_turns},
     {"val.total_ips", "Inference", &Measurement::inference_ips, &Measurement::inference_turns}}};

struct MetricResult {
  // For each repeat. Empty if the cell does not have this metric.
  std::vector<double> samples;
  Estimate ips;
  // Over the first mode at the same batch size and ranks, which itself has none.
  std::optional<Estimate> speed_up;
  // Throughput for each GPU or thread, over that of the same mode and batch on the fewest ranks.
  std::optional<double> efficiency;

  // "faster", "slower", "same", "within noise", or with one repeat "noise unknown". Empty with no
  // speed-up.
  std::string_view verdict() const;
};

struct CellResult {
  const Cell* cell = nullptr;
  std::array<MetricResult, kMetrics.size()> metrics;
  // Medians over the repeats.
  double peak_bytes = 0;
  double peak_resident_bytes = 0;
  double startup_seconds = 0;

  const Measurement& last() const { return cell->runs.back(); }
  // Training's, or else inference's.
  const MetricResult& main() const { return metrics[metrics[0].samples.empty() ? 1 : 0]; }
};

// Of the cells that are done.
std::vector<CellResult> summarize_sweep(const Sweep& sweep);

}  // namespace tandem
