#include "integration/tools/sweep_tables.h"

#include <fmt/ranges.h>

#include "integration/harness/cell_results.h"
#include "integration/harness/sweep_folder.h"
#include "integration/tools/figures.h"
#include "integration/tools/table.h"
#include "profiler/profile.h"
#include "runtime/text.h"

namespace tandem {
namespace {

std::string note_on(const MetricResult& metric, const Measurement& last) {
  std::vector<std::string_view> notes;
  if (metric.speed_up) notes.push_back(metric.verdict());
  if (metric.speed_up && last.round == 0) notes.emplace_back("ran apart");
  if (last.is_oversubscribed) notes.emplace_back("oversubscribed");
  return fmt::to_string(fmt::join(notes, "; "));
}

std::string format_metric(const std::vector<CellResult>& results, size_t number) {
  if (std::ranges::all_of(results, [&](const CellResult& result) {
        return result.metrics.at(number).samples.empty();
      }))
    return {};
  Table table({{"mode", kLeft},
               {"batch"},
               {"ranks"},
               {"ms/step"},
               {std::string(profiler::rate_unit(std::ranges::all_of(
                   results, [](const CellResult& result) { return result.last().has_images; })))},
               {"95% interval"},
               {"speed-up"},
               {"its interval"},
               {"scaling"},
               {"tensor MiB"},
               {"RSS MiB"},
               {"kernels"},
               {"start-up s"},
               {"first s"},
               {"", kLeft}});
  for (const CellResult& result : results) {
    const Cell& cell = *result.cell;
    const Measurement& last = result.last();
    const MetricResult& metric = result.metrics.at(number);
    std::vector<std::string> row{cell.label, std::to_string(cell.batch_size),
                                 std::to_string(cell.ranks)};
    if (metric.samples.empty()) {
      row.insert(row.end(), {"-", last.is_ok() ? "-" : last.status});
      table.add_row(std::move(row));
      continue;
    }
    row.insert(row.end(),
               {milliseconds(static_cast<double>(last.images_per_step) / metric.ips.value),
                figure(metric.ips.value), interval(metric.ips),
                metric.speed_up ? fmt::format("{:.2f}x", metric.speed_up->value) : "-",
                metric.speed_up ? interval(*metric.speed_up) : "-",
                metric.efficiency ? percent(*metric.efficiency) : "-"});
    // These are of the run's main task, and would mislead beside its validation.
    if (&metric == &result.main()) {
      row.insert(row.end(), {std::to_string(mebibytes(std::llround(result.peak_bytes))),
                             std::to_string(mebibytes(std::llround(result.peak_resident_bytes))),
                             std::to_string(last.kernels), figure(result.startup_seconds),
                             figure(cell.runs[0].startup_seconds)});
    } else {
      row.insert(row.end(), 5, "-");
    }
    row.push_back(note_on(metric, last));
    table.add_row(std::move(row));
  }
  return fmt::format("\n{}\n{}", kMetrics.at(number).title, table.format());
}

}  // namespace

std::string describe_cells(const std::vector<const Cell*>& group) {
  std::string labels;
  for (const Cell* cell : group)
    labels += (labels.empty() ? "" : cell == group.back() ? " and " : ", ") + cell->label;
  const Cell& cell = *group.at(0);
  return fmt::format("{}, batch {}{}", labels, cell.batch_size,
                     cell.ranks > 1 ? fmt::format(", {} ranks", cell.ranks) : "");
}

std::string format_sweep(const Sweep& sweep) {
  const std::vector<CellResult> results = summarize_sweep(sweep);
  std::string text = one_line(fmt::format("{}, {} repeats. Speed-ups are over the "
                                          "first mode at that batch and ranks.",
                                          sweep.model, sweep.repeats)) +
                     "\n";
  for (size_t number = 0; number < kMetrics.size(); ++number)
    text += format_metric(results, number);
  std::string failures;
  for (const CellResult& result : results) {
    const Cell& cell = *result.cell;
    if (!cell.has_failed()) continue;
    failures += one_line(fmt::format("{}: {}: {}", describe_cells({&cell}), result.last().status,
                                     result.last().reason)) +
                "\n";
  }
  return failures.empty() ? text : text + "\n" + failures;
}

}  // namespace tandem
