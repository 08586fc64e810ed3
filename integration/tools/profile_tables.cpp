#include "integration/tools/profile_tables.h"

#include "integration/tools/figures.h"
#include "integration/tools/table.h"
#include "profiler/analysis/fusion_stops.h"
#include "profiler/analysis/memory_account.h"
#include "profiler/analysis/roofline.h"
#include "profiler/views/json_views.h"
#include "profiler/views/page.h"
#include "runtime/error.h"
#include "runtime/text.h"
#include "runtime/types.h"

namespace tandem {
namespace {

using namespace profiler;

std::string billions(double amount, double seconds = 1) { return figure(amount / seconds * 1e-9); }

// A kernel's type and algorithm, or a group's count.
Table table_with(std::vector<Table::Column> columns, const Query& query) {
  if (query.grouping == Grouping::kNone) {
    columns.insert(columns.end(), {{"name", kLeft},
                                   {"type", kLeft},
                                   {"phase", kLeft},
                                   {"algorithm", kLeft},
                                   {"shapes", kLeft}});
  } else {
    columns.insert(columns.end(), {{"count"}, {"name", kLeft}});
  }
  return Table(std::move(columns));
}

std::vector<std::string> cells_with(std::vector<std::string> cells, const Row& row) {
  if (const KernelRecord* kernel = row.kernel) {
    cells.insert(cells.end(), {row.name, kernel->type, kernel->sources[0].phase, kernel->algorithm,
                               describe_shapes(*kernel)});
  } else {
    cells.insert(cells.end(), {std::to_string(row.count), row.name});
  }
  return cells;
}

}  // namespace

MachineLimits limits_for(const Profile& profile) {
  if (profile.limits) return *profile.limits;
  warn("the profile has no limits of its own machine, so the roofline is this CPU's, in fp32");
  return measure_limits(Device(), DType::kF32);
}

std::string format_profile_page(const Profile& profile) {
  return make_page(profile_script(), fmt::format(R"({{"profiles":[{}],"diff":null}})",
                                                 page_json(profile, limits_for(profile))));
}

std::string format_kernels(const Profile& profile, const Query& query, Clock clock) {
  const double total = clock == Clock::kDevice ? profile.device_seconds() : profile.host_seconds();
  Table table = table_with({{clock == Clock::kDevice ? "device ms" : "host ms"},
                            {"share"},
                            {"so far"},
                            {"GFLOP"},
                            {"GFLOP/s"},
                            {"MiB"},
                            {"GB/s"}},
                           query);
  const std::vector<Row> rows = select_rows(profile, query, clock);
  double so_far = 0;
  for (const Row& row : rows) {
    so_far += row.seconds;
    table.add_row(
        cells_with({milliseconds(row.seconds), percent(row.seconds / total),
                    percent(so_far / total), billions(row.flops), billions(row.flops, row.seconds),
                    figure(row.bytes / (1 << 20)), billions(row.bytes, row.seconds)},
                   row));
  }
  return rows.empty() ? "No kernel passes the filters.\n" : table.format();
}

std::string format_names(const Profile& profile, const Query& query, Clock clock) {
  std::string text;
  for (const Row& row : select_rows(profile, query, clock)) {
    text += row.kernel != nullptr
                ? fmt::format("{} {} {}\n", one_line(row.name), one_line(row.kernel->type),
                              one_line(row.kernel->id))
                : fmt::format("{} {}\n", one_line(row.name), row.count);
  }
  return text;
}

std::string format_roofline(const Profile& profile, const Query& query,
                            const MachineLimits& limits) {
  Table table = table_with(
      {{"ms to win"}, {"ms"}, {"bound ms"}, {"by", kLeft}, {"GFLOP/s"}, {"GB/s"}}, query);
  for (const RooflineRow& row : roofline(profile, query, limits)) {
    table.add_row(cells_with({milliseconds(row.winnable_seconds), milliseconds(row.seconds),
                              milliseconds(row.bound_seconds), std::string(row.limit()),
                              billions(row.flops, row.seconds), billions(row.bytes, row.seconds)},
                             row));
  }
  Query together = query;
  together.grouping = Grouping::kAll;
  const std::vector<RooflineRow> all = roofline(profile, together, limits);
  if (all.empty()) return "No kernel passes the filters.\n";
  return fmt::format(
      "At the measured {} GFLOP/s and {} GB/s, {} ms of {} ms could still be won.\n{}",
      billions(limits.flops), billions(limits.bytes_per_second),
      milliseconds(all[0].winnable_seconds), milliseconds(all[0].seconds), table.format());
}

std::string format_projections(const std::vector<Projection>& projections, const Network& network) {
  Table table({{"ranks"},
               {"projected ms"},
               {"communication ms"},
               {"exposed ms"},
               {"speed-up"},
               {"efficiency"}});
  for (const Projection& row : projections) {
    table.add_row({std::to_string(row.ranks), milliseconds(row.step_seconds),
                   milliseconds(row.communication_seconds), milliseconds(row.exposed_seconds),
                   figure(row.ranks * row.efficiency) + "x", percent(row.efficiency)});
  }
  return fmt::format(
      "A projection, not a measurement: ring all-reduce at {} GB/s and {} us a message, with every "
      "rank as fast "
      "as this one.\n{}",
      billions(network.bytes_per_second), figure(1e6 * network.latency_seconds), table.format());
}

std::string format_peak(const Profile& profile, size_t top) {
  const MemoryPeak peak = find_peak(profile.tensors);
  const KernelRecord& kernel = profile.kernels.at(peak.kernel);
  return fmt::format("The tensors peak at {}, in kernel {} of {}, {} ({}):\n{}",
                     format_bytes(peak.bytes), peak.kernel + 1, profile.kernels.size(),
                     one_line(kernel.name), one_line(kernel.sources[0].phase),
                     describe_tensors(peak.tensors, top == 0 ? peak.tensors.size() : top));
}

std::string format_fusion(const Profile& profile, const Query& query) {
  const FusionStops stops = find_fusion_stops(profile, query);
  const double bandwidth = profile.limits ? profile.limits->bytes_per_second : 0;
  const auto size = [](double bytes) { return figure(bytes / (1 << 20)); };
  Table reasons({{"MiB"}, {"ms"}, {"places"}, {"why fusion stopped", kLeft}, {"", kLeft}});
  for (const auto& [reason, places, bytes] : stops.reasons) {
    reasons.add_row({size(bytes), milliseconds(bytes / bandwidth), std::to_string(places),
                     reason.name, std::string(reason.explanation)});
  }
  Table places({{"MiB"},
                {"ms"},
                {"shape", kLeft},
                {"written by", kLeft},
                {"read by", kLeft},
                {"why", kLeft}});
  const auto name = [](const KernelRecord& kernel) {
    return fmt::format("{} [{}]", kernel.name, kernel.type);
  };
  for (const FusionStop& stop : stops.places) {
    places.add_row({size(stop.bytes), milliseconds(stop.bytes / bandwidth),
                    fmt::to_string(fmt::join(stop.tensor->shape, "x")), name(*stop.writer),
                    name(*stop.reader), stop.reason.name});
  }
  return fmt::format(
      "Tensors that pass from one kernel to another are {} of the {} that a step reads and "
      "writes.\n"
      "ms is their time at the memory's bandwidth; a tensor that stays in cache costs "
      "less.\n\n{}\n{}",
      format_bytes(std::llround(stops.bytes)), format_bytes(std::llround(stops.step_bytes)),
      reasons.format(), places.format());
}

std::string format_memory(const Profile& profile, size_t top) {
  MemoryAccount account = account_for_memory(profile);
  account.lines.push_back(account.total);
  Table table({{"MiB"}, {"", kLeft}});
  for (const auto& [name, bytes] : account.lines) {
    table.add_row(
        {fmt::format("{:.1f}", static_cast<double>(bytes) / (1 << 20)), std::string(name)});
  }
  return fmt::format(
      "{}\n{}The most that had been resident in the process, start-up included, was {}.\n",
      format_peak(profile, top), table.format(), format_bytes(profile.process.peak_resident_bytes));
}

}  // namespace tandem
