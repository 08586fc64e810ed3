#include "profiler/cost_model/line.h"

#include <algorithm>
#include <cmath>

namespace tandem::profiler {
namespace {

double mean_of(std::span<const Point> points, auto&& term) {
  double total = 0;
  for (const Point& point : points) total += term(point);
  return total / static_cast<double>(points.size());
}

}  // namespace

Line fit_line(std::span<const Point> points, std::optional<double> intercept) {
  const Point mean{mean_of(points, [](Point p) { return p.batch; }),
                   mean_of(points, [](Point p) { return p.value; })};
  const Point pivot = intercept ? Point{0, *intercept} : mean;
  Line line;
  line.slope =
      mean_of(points, [&](Point p) { return (p.batch - pivot.batch) * (p.value - pivot.value); }) /
      mean_of(points, [&](Point p) { return std::pow(p.batch - pivot.batch, 2); });
  line.intercept = pivot.value - line.slope * pivot.batch;
  const double residual =
      mean_of(points, [&](Point p) { return std::pow(p.value - line.at(p.batch), 2); });
  const double spread = mean_of(points, [&](Point p) { return std::pow(p.value - mean.value, 2); });
  line.r_squared = points.size() > 2 && spread > 0 ? 1 - residual / spread : NAN;
  return line;
}

LineError error_of(const Line& line, std::span<const Point> points) {
  if (points.empty()) return {NAN, NAN};
  const auto error = [&](Point p) { return std::abs(line.at(p.batch) / p.value - 1); };
  return {mean_of(points, error), error(std::ranges::max(points, {}, error))};
}

}  // namespace tandem::profiler
