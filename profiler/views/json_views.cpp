#include "profiler/views/json_views.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <map>
#include <numeric>
#include <unordered_map>

#include "profiler/analysis/fusion_stops.h"
#include "profiler/analysis/memory_account.h"
#include "profiler/analysis/roofline.h"
#include "profiler/files/json.h"

namespace tandem::profiler {
namespace {

constexpr int kVersion = 1;
// More points than a screen has columns would only slow the page.
constexpr size_t kMostTimelinePoints = 1500;
constexpr size_t kMostTensorsInPage = 5000;

Json encode(const Row& row) {
  Json fields{{"name", row.name},
              {"count", row.count},
              {"seconds", row.seconds},
              {"flops", row.flops},
              {"bytes", row.bytes}};
  if (const KernelRecord* kernel = row.kernel) {
    fields["id"] = kernel->id;
    fields["type"] = kernel->type;
    fields["op"] = kernel->op;
    fields["algorithm"] = kernel->algorithm;
    fields["phase"] = kernel->sources[0].phase;
    fields["shapes"] = describe_shapes(*kernel);
    fields["fastest_s"] = kernel->fastest;
    fields["slowest_s"] = kernel->slowest;
  }
  return fields;
}

Json encode(const RooflineRow& row) {
  Json fields = encode(static_cast<const Row&>(row));
  fields["bound_s"] = row.bound_seconds;
  fields["winnable_s"] = row.winnable_seconds;
  fields["limit"] = row.limit();
  return fields;
}

Json encode(const DiffPart& part) {
  return {{"name", part.name},
          {"first_s", part.first},
          {"second_s", part.second},
          {"gain_s", part.gain()}};
}

Json with_interval(const DiffPart& part) {
  Json fields = encode(part);
  fields["low_s"] = part.interval().low;
  fields["high_s"] = part.interval().high;
  return fields;
}

Json encode(const StopTotal& total) {
  return {{"reason", total.reason.name},
          {"explanation", total.reason.explanation},
          {"places", total.places},
          {"bytes", total.bytes}};
}

Json encode(const FusionStop& stop) {
  return {{"tensor", stop.tensor->name}, {"shape", stop.tensor->shape},
          {"writer", stop.writer->name}, {"writer_type", stop.writer->type},
          {"reader", stop.reader->name}, {"reader_type", stop.reader->type},
          {"reason", stop.reason.name},  {"bytes", stop.bytes}};
}

Json encode(const LayerDiff& layer) {
  Json fields = encode(static_cast<const DiffPart&>(layer));
  Json& gains = fields["gain_by_cause_s"] = Json::object();
  for (size_t i = 0; i < kCauseNames.size(); ++i) {
    if (layer.gain_by_cause.at(i) != 0) gains[kCauseNames.at(i)] = layer.gain_by_cause.at(i);
  }
  return fields;
}

Json encode(const AccountLine& line) { return {{"name", line.name}, {"bytes", line.bytes}}; }

Json encode(const LiveTensor& tensor) {
  return {
      {"name", tensor.label.name}, {"role", format_as(tensor.label.role)}, {"bytes", tensor.bytes}};
}

Json encode(const MachineLimits& limits) {
  return {{"flops", limits.flops}, {"bytes_per_second", limits.bytes_per_second}};
}

Json encode(const Projection& projection) {
  return {{"ranks", projection.ranks},
          {"communication_s", projection.communication_seconds},
          {"exposed_s", projection.exposed_seconds},
          {"step_s", projection.step_seconds},
          {"efficiency", projection.efficiency}};
}

Json encode_all(const auto& items) {
  Json list = Json::array();
  for (const auto& item : items) list.push_back(encode(item));
  return list;
}

Json encode_fusion(const Profile& profile, const Query& query) {
  const FusionStops stops = find_fusion_stops(profile, query);
  return {{"bytes", stops.bytes},
          {"step_bytes", stops.step_bytes},
          {"reasons", encode_all(stops.reasons)},
          {"stops", encode_all(stops.places)}};
}

Json encode_memory(const Profile& profile, size_t most_tensors) {
  if (profile.tensors.empty()) return {};
  MemoryAccount account = account_for_memory(profile);
  Json memory{{"peak_bytes", account.peak.bytes},
              {"peak_kernel", profile.kernels.at(account.peak.kernel).name},
              {"account", encode_all(account.lines)},
              {"total", encode(account.total)}};
  const BytesByRole bytes = bytes_by_role(account.peak.tensors);
  for (size_t role = 0; role < static_cast<size_t>(Role::kArena); ++role)
    memory["bytes_by_role"][kRoleNames.at(role)] = bytes.at(role);
  if (most_tensors > 0 && account.peak.tensors.size() > most_tensors)
    account.peak.tensors.resize(most_tensors);
  memory["tensors"] = encode_all(account.peak.tensors);
  return memory;
}

Json encode_summary(const Profile& profile) {
  return {{"format_version", kVersion},
          {"title", profile.title()},
          {"total_device_s", profile.device_seconds()},
          {"total_host_s", profile.host_seconds()},
          {"step_s", profile.run ? Json(profile.step()) : Json()},
          {"exposed_communication_s",
           std::max(profile.communication_seconds() - profile.slow_rank_seconds, 0.0)},
          {"slow_rank_wait_s", profile.slow_rank_seconds},
          {"steps", profile.step_seconds.size()},
          {"kernels", profile.kernels.size()}};
}

// Each point is the highest of its stretch of kernels, so the peak is among them.
Json encode_timeline(const Profile& profile) {
  const std::vector<BytesByRole> timeline = memory_timeline(profile.tensors);
  std::vector<double> starts;
  double clock = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    starts.push_back(clock += kernel.idle);
    clock += kernel.seconds();
  }
  const auto total = [](const BytesByRole& bytes) {
    return std::accumulate(bytes.begin(), bytes.end(), int64_t{0});
  };
  const size_t stretch = timeline.size() / kMostTimelinePoints + 1;
  Json points = Json::array();
  for (size_t first = 0; first < timeline.size(); first += stretch) {
    const auto part =
        std::span(timeline).subspan(first, std::min(stretch, timeline.size() - first));
    const size_t highest = first + (std::ranges::max_element(part, {}, total) - part.begin());
    points.push_back({{"seconds", starts[highest]},
                      {"kernel", profile.kernels[highest].name},
                      {"bytes", timeline[highest]}});
  }
  return {{"roles", kRoleNames}, {"points", std::move(points)}};
}

Json encode_layers(const Profile& profile) {
  Json layers = Json::array();
  std::map<std::pair<std::string, std::string>, size_t> places;
  for (const KernelRecord& kernel : profile.kernels) {
    for (const Source& source : kernel.sources) {
      const std::string layer = layer_of(source);
      const auto [place, is_new] = places.try_emplace({layer, source.phase}, layers.size());
      if (is_new) layers.push_back({{"name", layer}, {"phase", source.phase}, {"seconds", 0.0}});
      layers[place->second]["seconds"].get_ref<double&>() += source.share * kernel.seconds();
    }
  }
  return layers;
}

}  // namespace

std::string describe_shapes(const KernelRecord& kernel) {
  const auto list = [](const std::vector<Operand>& operands) {
    constexpr size_t kMostShown = 4;
    std::vector<std::string> shapes;
    for (const Operand& operand :
         std::span(operands).first(std::min(operands.size(), kMostShown))) {
      shapes.push_back(fmt::format("[{}]", fmt::join(operand.shape, ",")));
    }
    if (operands.size() > kMostShown)
      shapes.push_back(fmt::format("+{}", operands.size() - kMostShown));
    return fmt::to_string(fmt::join(shapes, " "));
  };
  return fmt::format("{} -> {}", list(kernel.inputs), list(kernel.outputs));
}

std::string profile_json(const Profile& profile, const Query& query, const Extras& extras) {
  const auto& [limits, projections, has_fusion] = extras;
  Json all = encode_summary(profile);
  all["device"] = encode_all(select_rows(profile, query, Clock::kDevice));
  all["host"] = encode_all(select_rows(profile, query, Clock::kHost));
  all["memory"] = encode_memory(profile, query.top);
  if (!projections.empty()) all["projection"] = encode_all(projections);
  if (has_fusion) all["fusion"] = encode_fusion(profile, query);
  if (limits) {
    all["limits"] = encode(*limits);
    all["roofline"] = encode_all(roofline(profile, query, *limits));
  }
  return dump_json(all);
}

std::string diff_json(const Diff& diff) {
  Json causes = Json::array();
  for (const DiffPart& cause : diff.causes) causes.push_back(with_interval(cause));
  return dump_json({{"format_version", kVersion},
                    {"step", with_interval(diff.step)},
                    {"causes", std::move(causes)},
                    {"layers", encode_all(diff.layers)},
                    {"startup", encode(diff.startup)},
                    {"payback_steps", diff.payback_steps ? Json(*diff.payback_steps) : Json()},
                    {"within_noise", diff.is_within_noise()},
                    {"warnings", diff.warnings}});
}

std::string page_json(const Profile& profile, const MachineLimits& limits) {
  const Query everything{.top = 0};
  const std::vector<RooflineRow> bounds = roofline(profile, everything, limits);
  std::unordered_map<const KernelRecord*, const RooflineRow*> bounded;
  for (const RooflineRow& row : bounds) bounded[row.kernel] = &row;
  Json all = encode_summary(profile);
  Json& rows = all["device"] = Json::array();
  for (const Row& row : select_rows(profile, everything, Clock::kDevice)) {
    rows.push_back(bounded.contains(row.kernel) ? encode(*bounded[row.kernel]) : encode(row));
  }
  all["limits"] = encode(limits);
  all["layers"] = encode_layers(profile);
  all["memory"] = encode_memory(profile, kMostTensorsInPage);
  if (profile.run) all["fusion"] = encode_fusion(profile, {.top = kMostTensorsInPage});
  all["timeline"] = encode_timeline(profile);
  return dump_json(all);
}

}  // namespace tandem::profiler
