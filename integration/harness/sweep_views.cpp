#include "integration/harness/sweep_views.h"

#include <fmt/ranges.h>

#include "integration/harness/sweep_folder.h"
#include "profiler/files/json.h"
#include "profiler/profile.h"
#include "profiler/views/page.h"

namespace tandem {
namespace {

using profiler::dump_json;
using profiler::Json;

constexpr int kVersion = 1;
constexpr double kMebibyte = 1 << 20;

const char* const kScript =
#include "integration/sweep_page.js.inc"
    ;

Json encode(const Estimate& estimate) {
  return {{"value", estimate.value}, {"low", estimate.low}, {"high", estimate.high}};
}

Json encode(const MetricResult& metric) {
  return {{"ips", encode(metric.ips)},
          {"ips_by_repeat", metric.samples},
          {"speed_up", metric.speed_up ? encode(*metric.speed_up) : Json()},
          {"verdict", metric.speed_up ? Json(metric.verdict()) : Json()},
          {"efficiency", metric.efficiency ? Json(*metric.efficiency) : Json()}};
}

Json encode(const Sweep& sweep, const CellResult& result) {
  const Cell& cell = *result.cell;
  const Measurement& last = result.last();
  Json row{{"format_version", kVersion},
           {"network", sweep.model},
           {"algorithm", cell.method().empty() ? Json() : Json(cell.method())},
           {"mode", cell.label.substr(0, cell.label.find('+'))},
           {"ngpus", cell.ranks},
           {"batch_size", cell.batch_size},
           {"status", last.status},
           {"ips", -1},
           {"batch_time", nullptr},
           {"peak", nullptr},
           {"activation", nullptr},
           {"metrics", Json::object()}};
  if (last.status != "skipped")
    row["log"] = SweepFolder::file_of_run(cell, cell.runs.size() - 1, "log").string();
  if (cell.runs[0].is_ok()) row["profile"] = SweepFolder::profile_of(cell, "html").string();
  if (const Cell& baseline = sweep.baseline_of(cell);
      &baseline != &cell && cell.runs[0].is_ok() && cell.runs[0].timed_seconds > 0 &&
      !baseline.runs.empty() && baseline.runs[0].is_ok()) {
    row["diff"] = SweepFolder::diff_of(cell).string();
  }
  if (!last.is_ok()) {
    row["reason"] = last.reason;
    return row;
  }
  row.update({{"ips", result.main().ips.value},
              {"unit", profiler::rate_unit(last.has_images)},
              {"batch_time", static_cast<double>(last.images_per_step) / result.main().ips.value},
              {"peak", result.peak_bytes / kMebibyte},
              {"peak_rss", result.peak_resident_bytes / kMebibyte},
              {"activation", static_cast<double>(last.saved_activation_bytes) / kMebibyte},
              {"kernels_per_step", last.kernels},
              {"startup_s", result.startup_seconds},
              {"first_startup_s", cell.runs[0].startup_seconds},
              {"first_caches", cell.runs[0].caches},
              {"took_turns", last.round > 0},
              {"oversubscribed", last.is_oversubscribed}});
  for (size_t i = 0; i < kMetrics.size(); ++i) {
    if (!result.metrics.at(i).samples.empty())
      row["metrics"][kMetrics.at(i).key] = encode(result.metrics.at(i));
  }
  return row;
}

void add_once(Json& list, const Json& value) {
  if (std::find(list.begin(), list.end(), value) == list.end()) list.push_back(value);
}

}  // namespace

std::string format_result_lines(const Sweep& sweep, const std::vector<CellResult>& results) {
  std::string lines;
  for (const CellResult& result : results) lines += dump_json(encode(sweep, result)) + "\n";
  return lines;
}

std::string format_results(const Sweep& sweep, const std::vector<CellResult>& results) {
  Json all{{"format_version", kVersion},
           {"model", sweep.model},
           {"flags", fmt::to_string(fmt::join(sweep.flags, " "))},
           {"repeats", sweep.repeats},
           {"cells_left", sweep.cells.size() - results.size()},
           {"cells", Json::array()}};
  for (const CellResult& result : results) all["cells"].push_back(encode(sweep, result));
  return dump_json(all);
}

std::string format_summary(const Sweep& sweep, const std::vector<CellResult>& results) {
  std::vector<size_t> measured;
  for (size_t i = 0; i < kMetrics.size(); ++i) {
    if (std::ranges::any_of(results,
                            [&](const CellResult& r) { return !r.metrics.at(i).samples.empty(); }))
      measured.push_back(i);
  }
  Json summary{{"format_version", kVersion}};
  for (const CellResult& result : results) {
    const Cell& cell = *result.cell;
    Json& mode = summary[cell.label];
    mode["model"] = sweep.model;
    mode["metric_keys"] = Json::array();
    add_once(mode["ngpus"], cell.ranks);
    add_once(mode["bs"], cell.batch_size);
    Json& figures = mode["metrics"][std::to_string(cell.ranks)][std::to_string(cell.batch_size)] =
        Json::object();
    for (const size_t i : measured) {
      mode["metric_keys"].push_back(kMetrics.at(i).key);
      figures[kMetrics.at(i).key] = result.metrics.at(i).ips.value;
    }
  }
  return dump_json(summary) + "\n";
}

std::string format_sweep_page(const Sweep& sweep, const std::vector<CellResult>& results) {
  return profiler::make_page(kScript, format_results(sweep, results));
}

}  // namespace tandem
