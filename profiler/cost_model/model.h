// peak = alpha x batch + beta and time = gamma x batch + delta, and what follows from them.
#pragma once

#include "profiler/cost_model/line.h"

namespace tandem::profiler {

struct FitOptions {
  // By default, the largest peak in the results.
  std::optional<double> memory_mib;
  // The share of each series' batch sizes to fit on.
  double sample = 1;
  uint64_t seed = 0;
};

struct Fit {
  Line line;
  std::vector<Point> fitted;
  std::vector<Point> held_out;
  // The intercept that least squares gave, if that was negative and has been replaced.
  std::optional<double> refused_intercept;
};

struct Prediction {
  // Zero if nothing fits.
  int64_t largest_batch = 0;
  // A step's fixed cost is never negative, so the largest batch is also the fastest.
  std::optional<double> images_per_second;
  // Beyond the largest batch that was measured.
  bool is_extrapolated = false;
  // Over the baseline's best. Infinite if only this method fits.
  std::optional<double> gain;
  // Whether the gain differs from 1 by less than the two time fits' mean errors.
  bool is_close = false;
};

struct MethodModel {
  Series series;
  std::optional<Fit> memory;
  std::optional<Fit> time;
  std::optional<Prediction> prediction;

  double throughput(double batch, double step_ms) const {
    return 1000 * batch * static_cast<double>(series.setting.ranks) / step_ms;
  }
};

struct CostModel {
  std::string_view unit() const;

  // Those with a fit of either kind, in the order of the results.
  std::vector<MethodModel> methods;
  double memory_mib = 0;
  std::vector<std::string> warnings;
};

CostModel fit_cost_model(Results results, const FitOptions& options);

}  // namespace tandem::profiler
