#include <cmath>

#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/table.h"
#include "integration/training/output_paths.h"
#include "profiler/cost_model/views.h"
#include "runtime/files.h"
#include "runtime/text.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using profiler::CostModel;
using profiler::Fit;
using profiler::MethodModel;

constexpr double kMebibyte = 1 << 20;

std::string four_digits(double value) {
  const int whole_digits =
      std::abs(value) < 1 ? 1 : 1 + static_cast<int>(std::log10(std::abs(value)));
  return fmt::format("{:.{}f}", value, std::max(4 - whole_digits, 0));
}

void add_fit(std::vector<std::string>& row, const std::optional<Fit>& fit, bool samples) {
  if (!fit) {
    row.insert(row.end(), samples ? 5 : 4, "-");
    return;
  }
  const profiler::Line& line = fit->line;
  row.insert(row.end(), {four_digits(line.slope), four_digits(line.intercept),
                         std::isnan(line.r_squared) ? "-" : fmt::format("{:.4f}", line.r_squared),
                         std::to_string(fit->fitted.size())});
  const profiler::LineError error = error_of(line, fit->held_out);
  if (samples)
    row.push_back(fmt::format("{}, at most {}", percent(error.mean), percent(error.largest)));
}

std::string format_fits(const CostModel& model, bool samples) {
  std::vector<Table::Column> columns{{"network", kLeft}, {"method", kLeft}};
  for (const auto& [slope, intercept] :
       {std::pair("alpha MiB", "beta MiB"), std::pair("gamma ms", "delta ms")}) {
    columns.insert(columns.end(), {{slope}, {intercept}, {"R2"}, {"points"}});
    if (samples) columns.push_back({"error on the rest"});
  }
  columns.push_back({"failed runs"});
  Table table(std::move(columns));
  for (const MethodModel& method : model.methods) {
    std::vector row{method.series.setting.title(), method.series.method};
    add_fit(row, method.memory, samples);
    add_fit(row, method.time, samples);
    row.push_back(std::to_string(method.series.failed_runs));
    table.add_row(std::move(row));
  }
  return "peak = alpha x batch + beta, and time = gamma x batch + delta\n" + table.format();
}

std::string format_predictions(const CostModel& model, bool is_size_given) {
  if (std::ranges::none_of(model.methods,
                           [](const MethodModel& method) { return method.prediction.has_value(); }))
    return {};
  Table table({{"network", kLeft},
               {"method", kLeft},
               {"largest batch"},
               {std::string(model.unit())},
               {"over exact"},
               {"pays", kLeft},
               {"", kLeft}});
  for (const MethodModel& method : model.methods) {
    if (!method.prediction) continue;
    const profiler::Prediction& best = *method.prediction;
    const double gain = best.gain.value_or(NAN);
    table.add_row({method.series.setting.title(), method.series.method,
                   std::to_string(best.largest_batch), figure(best.images_per_second.value_or(NAN)),
                   std::isfinite(gain) ? fmt::format("{:.2f}x", gain) : "-", verdict_of(method),
                   best.is_extrapolated ? "beyond the timed batches" : ""});
  }
  return fmt::format(
      "\nIn {}{}\n{}", format_bytes(std::llround(std::min(model.memory_mib * kMebibyte, 0x1p62))),
      is_size_given ? "" : ", the largest peak in the results (--memory-size gives another)",
      table.format());
}

void write_plots(const CostModel& model, const fs::path& folder,
                 const std::vector<fs::path>& inputs) {
  std::error_code error;
  fs::create_directories(folder, error);
  if (error) fail("cannot make the folder {}: {}", folder.string(), error.message());
  const std::vector<profiler::ChartRow> charts = charts_of(model);
  const std::map<fs::path, std::string> files{{folder / "fit.html", format_cost_model_page(model)},
                                              {folder / "fit.svg", format_svg(charts)},
                                              {folder / "fit.pdf", format_pdf(charts)}};
  for (const auto& [path, bytes] : files) check_output_path("-o", path, inputs);
  for (const auto& [path, bytes] : files) write_file(path, bytes);
}

}  // namespace

ExitCode run_fit(const Arguments& arguments) {
  const CapacityOptions& own = arguments.capacity;
  if (own.files.empty()) fail("name a file of results, such as a sweep's results.jsonl");
  profiler::FitOptions options{.sample = own.sample, .seed = own.seed};
  if (own.memory_size) options.memory_mib = static_cast<double>(*own.memory_size) / kMebibyte;
  const CostModel model = fit_cost_model(profiler::read_results(own.files), options);
  std::ranges::for_each(model.warnings, warn);
  if (model.methods.empty()) fail("no network and method has enough points to fit");

  if (!arguments.output.empty()) write_plots(model, arguments.output, own.files);
  give_json(format_cost_model_json(model));
  say("{}{}\n{}\n", format_fits(model, own.sample < 1),
      format_predictions(model, own.memory_size.has_value()),
      arguments.output.empty() ? "-o FOLDER writes the plots."
                               : "Plots: " + one_line((arguments.output / "fit.html").string()) +
                                     ", with .svg and .pdf beside it");
  return ExitCode::kDone;
}

}  // namespace tandem
