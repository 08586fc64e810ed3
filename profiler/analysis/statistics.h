// Student's 95% intervals.
#pragma once

#include <cmath>
#include <limits>
#include <span>
#include <vector>

namespace tandem::profiler {

// How far the speeds of two separate runs of one step may lie apart on a shared machine. A run can
// be steady from end to end and still this far from the next, so its steps cannot show it.
inline constexpr double kDriftBetweenRuns = 0.2;

// The same for two processes that take turns, whose pages have fallen differently.
inline constexpr double kDriftBetweenProcesses = 0.05;

// The ends are NaN where there are too few values to tell.
struct Estimate {
  double value = 0;
  double low = std::numeric_limits<double>::quiet_NaN();
  double high = std::numeric_limits<double>::quiet_NaN();

  static Estimate around(double value, double reach) {
    return {value, value - reach, value + reach};
  }
  Estimate exp() const { return {std::exp(value), std::exp(low), std::exp(high)}; }
  bool excludes(double number) const { return number < low || number > high; }
};

double mean(std::span<const double> values);
double harmonic_mean(std::span<const double> rates);

// A reach is half an interval's width, or NaN for too few values. Each value is an independent
// draw.
double reach_of_mean(std::span<const double> values);
// By Welch's method.
double reach_of_difference(std::span<const double> first, std::span<const double> second);

// The harmonic mean of independent rates.
Estimate estimate_rate(std::span<const double> rates);

// Neighbouring steps of a run are alike, and would pass for more evidence than they are. This cuts
// so many steps into at most ten stretches.
struct Range {
  size_t first;
  size_t size;
};
std::vector<Range> stretches_of(size_t steps);
std::vector<double> medians_by_stretch(std::span<const double> values);

// The first run's median time over the second's, for runs that did not take turns. `drift` is a
// fraction.
Estimate speed_up_between_runs(std::span<const double> first, std::span<const double> second,
                               double drift);

}  // namespace tandem::profiler
