#include "profiler/cost_model/views.h"

#include "profiler/files/json.h"
#include "profiler/views/page.h"
#include "runtime/text.h"

namespace tandem::profiler {
namespace {

constexpr int kFitVersion = 1;
constexpr int kCurvePoints = 48;

const char* const kScript =
#include "profiler/fit_page.js.inc"
    ;

// The line runs to the largest batch that was measured or predicted.
Curve curve_of(const MethodModel& method, const std::optional<Fit>& fit, auto&& shown) {
  Curve curve{.name = one_line(method.series.method)};
  if (!fit) return curve;
  double end = method.prediction ? static_cast<double>(method.prediction->largest_batch) : 0;
  for (const auto& [from, to] :
       {std::pair(&fit->fitted, &curve.dots), std::pair(&fit->held_out, &curve.rings)}) {
    for (const auto& [batch, value] : *from) {
      to->push_back({batch, shown(batch, value)});
      end = std::max(end, batch);
    }
  }
  for (int i = 0; i <= kCurvePoints; ++i) {
    // Throughput bends most at small batches.
    const double batch = 1 + (end - 1) * i * i / (kCurvePoints * kCurvePoints);
    if (const double value = fit->line.at(batch); value > 0)
      curve.line.push_back({batch, shown(batch, value)});
  }
  return curve;
}

template <class T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json();
}

Json encode(const std::optional<Fit>& fit, const char* slope, const char* intercept) {
  if (!fit) return {};
  const LineError error = error_of(fit->line, fit->held_out);
  return {{slope, fit->line.slope},
          {intercept, fit->line.intercept},
          {"r2", fit->line.r_squared},
          {"points", fit->fitted.size()},
          {"refitted_from", or_null(fit->refused_intercept)},
          {"held_out", fit->held_out.empty() ? Json()
                                             : Json{{"points", fit->held_out.size()},
                                                    {"mean_error", error.mean},
                                                    {"largest_error", error.largest}}}};
}

Json encode(const std::optional<Prediction>& prediction) {
  if (!prediction) return {};
  return {{"max_batch", prediction->largest_batch},
          {"ips", or_null(prediction->images_per_second)},
          {"extrapolated", prediction->is_extrapolated},
          {"gain", or_null(prediction->gain)},
          {"pays", prediction->gain ? Json(*prediction->gain > 1) : Json()},
          {"within_error", prediction->is_close}};
}

Json encode(const CostModel& model) {
  Json fits = Json::array();
  for (const MethodModel& method : model.methods) {
    const Series& series = method.series;
    fits.push_back({{"network", series.setting.network},
                    {"mode", series.setting.mode.empty() ? Json() : Json(series.setting.mode)},
                    {"ngpus", series.setting.ranks},
                    {"algorithm", series.method},
                    {"failed_runs", series.failed_runs},
                    {"memory", encode(method.memory, "alpha_mib", "beta_mib")},
                    {"time", encode(method.time, "gamma_ms", "delta_ms")},
                    {"prediction", encode(method.prediction)}});
  }
  return {{"format_version", kFitVersion},
          {"memory_mib", model.memory_mib},
          {"fits", fits},
          {"warnings", model.warnings}};
}

Json encode(const ChartRow& row) {
  Json charts = Json::array();
  for (const Chart& chart : row.charts) {
    Json curves = Json::array();
    for (const auto& [name, dots, rings, line] : chart.curves) {
      curves.push_back({{"name", name}, {"dots", dots}, {"rings", rings}, {"line", line}});
    }
    charts.push_back({{"x", chart.x_title}, {"y", chart.y_title}, {"curves", curves}});
  }
  return {{"title", row.title}, {"charts", charts}};
}

}  // namespace

std::vector<ChartRow> charts_of(const CostModel& model) {
  std::vector<ChartRow> rows;
  const Setting* setting = nullptr;
  for (const MethodModel& method : model.methods) {
    if (setting == nullptr || *setting != method.series.setting) {
      setting = &method.series.setting;
      rows.push_back({setting->title(),
                      {{"batch", "step time, ms"},
                       {"batch", "peak memory, MiB"},
                       {"batch", fmt::format("throughput, {}", model.unit())}}});
    }
    const auto as_is = [](double, double value) { return value; };
    std::vector<Chart>& charts = rows.back().charts;
    charts[0].curves.push_back(curve_of(method, method.time, as_is));
    charts[1].curves.push_back(curve_of(method, method.memory, as_is));
    charts[2].curves.push_back(
        curve_of(method, method.time, std::bind_front(&MethodModel::throughput, &method)));
  }
  return rows;
}

std::string verdict_of(const MethodModel& method) {
  if (!method.prediction || !method.prediction->gain) return {};
  return fmt::format("{}{}", *method.prediction->gain > 1 ? "yes" : "no",
                     method.prediction->is_close ? ", within the fits' error" : "");
}

std::string format_cost_model_json(const CostModel& model) { return dump_json(encode(model)); }

std::string format_cost_model_page(const CostModel& model) {
  Json data = encode(model);
  data["unit"] = model.unit();
  for (size_t i = 0; i < model.methods.size(); ++i) {
    data["fits"][i].update({{"setting", model.methods[i].series.setting.title()},
                            {"verdict", verdict_of(model.methods[i])}});
  }
  for (const ChartRow& row : charts_of(model)) data["rows"].push_back(encode(row));
  return make_page(kScript, dump_json(data));
}

}  // namespace tandem::profiler
