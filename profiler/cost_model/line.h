#pragma once

#include <optional>
#include <span>

#include "profiler/cost_model/series.h"

namespace tandem::profiler {

struct Line {
  double slope = 0;
  double intercept = 0;
  // NaN where it says nothing: for two points, or for values that are all the same.
  double r_squared = 0;

  double at(double batch) const { return slope * batch + intercept; }
};

// By least squares. The points have two batch sizes at least.
Line fit_line(std::span<const Point> points, std::optional<double> intercept = std::nullopt);

// As shares of the measured values. NaN for no points.
struct LineError {
  double mean = 0;
  double largest = 0;
};
LineError error_of(const Line& line, std::span<const Point> points);

}  // namespace tandem::profiler
