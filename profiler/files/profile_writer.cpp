#include "profiler/files/json.h"
#include "profiler/files/profile_file.h"

namespace tandem::profiler {
namespace {

Json encode_span(double start, const Span& span) {
  return {{"start", start}, {"kern", start + span.lead}, {"end", start + span.seconds}};
}

// Returns the operands' ids and shapes.
std::pair<Json, Json> add_operands(const std::vector<Operand>& operands, Json& variables) {
  Json ids = Json::array();
  Json shapes = Json::array();
  for (const Operand& operand : operands) {
    const std::string id = std::to_string(operand.id);
    ids.push_back(id);
    shapes.push_back(operand.shape);
    if (variables.contains(id)) continue;
    Json& variable = variables[id] = {{"id", id}, {"name", operand.name}};
    variable["mem_plan"]["offset_byte"] = 0;
    variable["mem_plan"]["layout"] = {
        {"shape", operand.shape}, {"stride", operand.strides}, {"dtype", operand.dtype}};
  }
  return {std::move(ids), std::move(shapes)};
}

// In whole nanoseconds, which take half the digits.
Json encode_stretches(const std::vector<Stretch>& stretches) {
  const auto rounded = [](double seconds) {
    return std::max(std::round(seconds * 1e9), 0.0) / 1e9;
  };
  Json pairs = Json::array();
  for (const auto& [seconds, idle] : stretches) pairs.push_back({rounded(seconds), rounded(idle)});
  return pairs;
}

Json encode_extra(const KernelRecord& kernel) {
  Json extra{{"op", kernel.op},
             {"algorithm", kernel.algorithm},
             {"workspace_bytes", kernel.workspace_bytes},
             {"in_place", kernel.is_in_place},
             {"fastest_s", kernel.fastest},
             {"slowest_s", kernel.slowest},
             {"idle_s", kernel.idle},
             {"layout_copy_s", kernel.layout_copy},
             {"loops_s", kernel.loops},
             {"stretches_s", encode_stretches(kernel.stretches)}};
  for (const auto& [layer, phase, share] : kernel.sources) {
    extra["sources"].push_back({{"layer", layer}, {"phase", phase}, {"share", share}});
  }
  const Source& main = *std::ranges::max_element(kernel.sources, {}, &Source::share);
  extra["layer"] = main.layer;
  extra["phase"] = main.phase;
  return extra;
}

void add_kernels(const Profile& profile, Json& file) {
  Json& graph = file["graph_exec"];
  Json& times = file["profiler"];
  double device_clock = 0;
  double host_clock = 0;
  for (const KernelRecord& kernel : profile.kernels) {
    auto [inputs, in_shapes] = add_operands(kernel.inputs, graph["var"]);
    auto [outputs, out_shapes] = add_operands(kernel.outputs, graph["var"]);
    graph["comp_seq"].push_back(kernel.id);
    Json& entry = graph["operator"][kernel.id] = {
        {"id", kernel.id}, {"name", kernel.name}, {"type", kernel.type}};
    entry["input"] = std::move(inputs);
    entry["output"] = std::move(outputs);
    entry["extra"] = encode_extra(kernel);

    device_clock += kernel.idle;
    times["device"][kernel.id][profile.run->device] = encode_span(device_clock, *kernel.device);
    times["host"][kernel.id]["main"] = encode_span(host_clock, *kernel.host);
    device_clock += kernel.device->seconds;
    host_clock += kernel.host->seconds;

    Json& footprint = times["opr_footprint"][kernel.id];
    footprint["computation"] = static_cast<int64_t>(kernel.flops.value_or(0));
    footprint["memory"] = static_cast<int64_t>(kernel.bytes);
    footprint["in_shapes"] = std::move(in_shapes);
    footprint["out_shapes"] = std::move(out_shapes);
    footprint["param"] = Json::object();
  }
}

Json encode_memory(const Profile& profile) {
  const ProcessMemory& process = profile.process;
  Json memory{{"tensors_on_host", process.tensors_are_on_host},
              {"reserved_bytes", process.reserved_bytes},
              {"reserved_rss_bytes", process.reserved_resident_bytes},
              {"arena_bytes", process.arena_bytes},
              {"rss_bytes", process.resident_bytes},
              {"rss_file_bytes", process.resident_file_bytes},
              {"peak_rss_bytes", process.peak_resident_bytes}};
  Json& tensors = memory["tensors"] = Json::array();
  for (const TensorLife& life : profile.tensors) {
    tensors.push_back({{"name", life.label.name},
                       {"role", format_as(life.label.role)},
                       {"bytes", life.bytes},
                       {"first", life.first},
                       {"last", life.last},
                       {"in_arena", life.is_in_arena}});
  }
  return memory;
}

}  // namespace

std::string format_profile(const Profile& profile) {
  const RunFacts& run = *profile.run;
  Json file{
      {"format_version", kProfileVersion},
      {"run",
       {{"model", run.model},
        {"mode", run.mode},
        {"workload", run.workload},
        {"precision", run.precision},
        {"ranks", run.ranks},
        {"tune_s", run.tune_seconds},
        {"compile_s", run.compile_seconds},
        {"caches", run.caches}}},
      {"machine", {{"device", run.device}, {"hardware", run.hardware}, {"threads", run.threads}}},
      {"steps",
       {{"step_s", profile.step_seconds},
        {"unrecorded_step_s", profile.unrecorded_step_seconds},
        {"input_s", profile.input_seconds},
        {"tail_s", profile.tail_seconds},
        {"stretches_s", encode_stretches(profile.stretches)},
        {"slow_rank_wait_s", profile.slow_rank_seconds}}}};
  if (const std::optional<MachineLimits>& limits = profile.limits) {
    file["machine"]["limits"] = {{"flops", limits->flops},
                                 {"bytes_per_second", limits->bytes_per_second},
                                 {"noise", limits->noise}};
  }
  file["memory"] = encode_memory(profile);
  add_kernels(profile, file);
  return dump_json(file) + "\n";
}

}  // namespace tandem::profiler
