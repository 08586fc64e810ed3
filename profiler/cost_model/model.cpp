#include "profiler/cost_model/model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "profiler/profile.h"
#include "runtime/random.h"

namespace tandem::profiler {
namespace {

constexpr double kLargestBatch = 1e15;

class Fitter {
 public:
  Fitter(const FitOptions& options, CostModel& model) : options_(options), model_(model) {}

  // Repeats of one batch size stay together, or the held-out error would only be their noise.
  std::optional<Fit> fit(const Series& series, const std::vector<Point>& points,
                         std::string_view quantity) {
    std::set<double> distinct;
    for (const Point& point : points) distinct.insert(point.batch);
    std::vector<double> batches(distinct.begin(), distinct.end());
    const int64_t count = std::ssize(batches);
    const int64_t least = options_.sample < 1 ? 3 : 2;
    if (count < least) {
      warn(series,
           fmt::format("too few points to fit its {}: that takes {} batch sizes, and it has {}",
                       quantity, least, count));
      return std::nullopt;
    }
    if (options_.sample < 1) {
      Random random{options_.seed};
      for (int64_t i = 0; i < count; ++i)
        std::swap(batches[i], batches[i + random.below(count - i)]);
      const int64_t kept = std::clamp<int64_t>(
          std::llround(options_.sample * static_cast<double>(count)), 2, count - 1);
      distinct = {batches.begin(), batches.begin() + kept};
    }
    Fit result;
    for (const Point& point : points)
      (distinct.contains(point.batch) ? result.fitted : result.held_out).push_back(point);
    result.line = fit_line(result.fitted);
    return result;
  }

  void refit_if_negative(const Series& series, Fit& time, const MethodModel* baseline) {
    if (time.line.intercept >= 0) return;
    const bool borrows = baseline != nullptr && baseline->time;
    time.refused_intercept = time.line.intercept;
    time.line = fit_line(time.fitted, borrows ? baseline->time->line.intercept : 0);
    warn(series,
         fmt::format("delta came out as {:.4g} ms, so gamma is refitted with {}",
                     *time.refused_intercept, borrows ? "the baseline's delta" : "a delta of 0"));
  }

  std::optional<Prediction> predict(const MethodModel& method, const MethodModel* baseline) {
    if (!method.memory) return std::nullopt;
    const Line& peak = method.memory->line;
    if (peak.slope <= 0) {
      warn(method.series, "its memory does not grow with the batch, so no largest batch follows");
      return std::nullopt;
    }
    const double batch = std::clamp(
        std::floor((model_.memory_mib - peak.intercept) / peak.slope + 1e-9), 0.0, kLargestBatch);
    Prediction result{.largest_batch = std::llround(batch)};
    if (!method.time || method.time->line.at(batch) < 0) return result;
    result.images_per_second =
        batch > 0 ? method.throughput(batch, method.time->line.at(batch)) : 0;
    result.is_extrapolated =
        batch > std::ranges::max(method.series.step_ms, {}, &Point::batch).batch;
    if (baseline == nullptr || !baseline->time || !baseline->prediction ||
        !baseline->prediction->images_per_second)
      return result;
    result.gain =
        batch > 0 ? *result.images_per_second / *baseline->prediction->images_per_second : 0;
    const auto noise = [](const Fit& time) { return error_of(time.line, time.fitted).mean; };
    result.is_close = std::abs(*result.gain - 1) < noise(*method.time) + noise(*baseline->time);
    return result;
  }

 private:
  void warn(const Series& series, std::string_view text) {
    model_.warnings.push_back(fmt::format("{}: {}", series.title(), text));
  }

  const FitOptions& options_;
  CostModel& model_;
};

}  // namespace

std::string_view CostModel::unit() const {
  return rate_unit(std::ranges::all_of(
      methods, [](const MethodModel& method) { return method.series.counts_images; }));
}

CostModel fit_cost_model(Results results, const FitOptions& options) {
  CostModel model{.warnings = std::move(results.warnings)};
  for (const Series& series : results.series) {
    for (const Point& point : series.peak_mib)
      model.memory_mib = std::max(model.memory_mib, point.value);
  }
  model.memory_mib = options.memory_mib.value_or(model.memory_mib);

  Fitter fitter(options, model);
  // The baselines are pointed to as the list grows.
  model.methods.reserve(results.series.size());
  const MethodModel* baseline = nullptr;
  for (const Series& series : results.series) {
    if (baseline != nullptr && baseline->series.setting != series.setting) baseline = nullptr;
    MethodModel method{series, fitter.fit(series, series.peak_mib, "memory"),
                       fitter.fit(series, series.step_ms, "time")};
    if (!method.memory && !method.time) continue;
    if (method.time) fitter.refit_if_negative(series, *method.time, baseline);
    method.prediction = fitter.predict(method, baseline);
    model.methods.push_back(std::move(method));
    if (series.is_baseline()) baseline = &model.methods.back();
  }
  return model;
}

}  // namespace tandem::profiler
