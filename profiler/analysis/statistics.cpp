#include "profiler/analysis/statistics.h"

#include <boost/math/distributions/students_t.hpp>

#include <numeric>

#include "profiler/profile.h"

namespace tandem::profiler {
namespace {

constexpr double kMissChance = 0.05;
constexpr size_t kMostStretches = 10;
constexpr double kUnknown = std::numeric_limits<double>::quiet_NaN();

double freedom_of(std::span<const double> values) { return static_cast<double>(values.size()) - 1; }

// Of the mean.
double squared_error(std::span<const double> values) {
  if (values.size() < 2) return kUnknown;
  const double centre = mean(values);
  double squares = 0;
  for (const double value : values) squares += std::pow(value - centre, 2);
  return squares / freedom_of(values) / static_cast<double>(values.size());
}

double reach(double squared_error, double freedom) {
  if (!std::isfinite(squared_error)) return kUnknown;
  if (squared_error == 0 || std::isnan(freedom)) return 0;
  return quantile(complement(boost::math::students_t(freedom), kMissChance / 2)) *
         std::sqrt(squared_error);
}

std::vector<double> logarithms(std::span<const double> values) {
  std::vector<double> all(values.begin(), values.end());
  for (double& value : all) value = std::log(value);
  return all;
}

}  // namespace

double mean(std::span<const double> values) {
  return std::accumulate(values.begin(), values.end(), 0.0) / static_cast<double>(values.size());
}

double harmonic_mean(std::span<const double> rates) {
  double time = 0;
  for (const double rate : rates) time += 1 / rate;
  return static_cast<double>(rates.size()) / time;
}

double reach_of_mean(std::span<const double> values) {
  return reach(squared_error(values), freedom_of(values));
}

double reach_of_difference(std::span<const double> first, std::span<const double> second) {
  const double a = squared_error(first);
  const double b = squared_error(second);
  const double share = a / (a + b);
  return reach(a + b, 1 / (share * share / freedom_of(first) +
                           (1 - share) * (1 - share) / freedom_of(second)));
}

Estimate estimate_rate(std::span<const double> rates) {
  const double value = harmonic_mean(rates);
  const double factor = std::exp(reach_of_mean(logarithms(rates)));
  return {value, value / factor, value * factor};
}

std::vector<Range> stretches_of(size_t steps) {
  const size_t count = std::min(steps, kMostStretches);
  std::vector<Range> ranges;
  for (size_t i = 0; i < count; ++i) {
    const size_t first = i * steps / count;
    ranges.push_back({first, (i + 1) * steps / count - first});
  }
  return ranges;
}

std::vector<double> medians_by_stretch(std::span<const double> values) {
  std::vector<double> medians;
  for (const auto [first, size] : stretches_of(values.size())) {
    const std::span<const double> part = values.subspan(first, size);
    medians.push_back(median({part.begin(), part.end()}));
  }
  return medians;
}

Estimate speed_up_between_runs(std::span<const double> first, std::span<const double> second,
                               double drift) {
  const double within = reach_of_difference(logarithms(medians_by_stretch(first)),
                                            logarithms(medians_by_stretch(second)));
  const double ratio =
      median({first.begin(), first.end()}) / median({second.begin(), second.end()});
  return Estimate::around(std::log(ratio), std::hypot(within, std::log1p(drift))).exp();
}

}  // namespace tandem::profiler
