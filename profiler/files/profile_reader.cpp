#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "profiler/files/json.h"
#include "profiler/files/profile_file.h"
#include "runtime/error.h"

namespace tandem::profiler {
namespace {

// Sums of these stay far from overflowing.
constexpr double kMostSeconds = 1e9;
constexpr double kMostTensorBytes = 0x1p50;
constexpr double kMostBytesInAll = 0x1p62;

const Json& member_or_null(const Json& object, std::string_view key) {
  static const Json kNull;
  const auto found = object.find(key);
  return found != object.end() ? *found : kNull;
}

double bounded(const Json& value, double most, std::string_view what) {
  const double number = value;
  if (number < 0 || number > most) fail("{} is {}", what, number);
  return number;
}
double seconds(const Json& value) { return bounded(value, kMostSeconds, "a time"); }
int64_t count(const Json& value) {
  return static_cast<int64_t>(bounded(value, kMostTensorBytes, "a size"));
}

// MegEngine's analyser takes the longest of an operator's devices or threads.
std::optional<Span> longest_span(const Json& places) {
  std::optional<Span> longest;
  for (const Json& times : places) {
    const double start = seconds(times.at("start"));
    const Span span{seconds(times.at("end")) - start, seconds(times.at("kern")) - start};
    if (span.seconds < 0) fail("it ends before it starts");
    longest =
        longest ? Span{std::max(longest->seconds, span.seconds), std::max(longest->lead, span.lead)}
                : span;
  }
  return longest;
}

// Gives the tensors' ids numbers, in the order that they are met.
using TensorNumbers = std::unordered_map<std::string, int64_t>;

std::vector<Operand> decode_operands(const Json& ids, const Json& shapes, const Json& variables,
                                     TensorNumbers& numbers) {
  std::vector<Operand> operands;
  for (const Json& id : ids) {
    const auto& key = id.get_ref<const std::string&>();
    const Json& variable = variables.at(key);
    const Json& layout = member_or_null(member_or_null(variable, "mem_plan"), "layout");
    const size_t number = operands.size();
    Operand& operand = operands.emplace_back();
    operand.id = numbers.try_emplace(key, std::ssize(numbers)).first->second;
    if (const Json& name = member_or_null(variable, "name"); name.is_string()) operand.name = name;
    if (layout.is_object()) operand.dtype = layout.at("dtype");
    if (number < shapes.size()) shapes.at(number).get_to(operand.shape);
  }
  return operands;
}

std::vector<Stretch> decode_stretches(const Json& owner) {
  std::vector<Stretch> stretches;
  for (const Json& pair : member_or_null(owner, "stretches_s"))
    stretches.push_back({seconds(pair.at(0)), seconds(pair.at(1))});
  return stretches;
}

void decode_extra(const Json& extra, KernelRecord& kernel) {
  kernel.op = extra.at("op");
  kernel.algorithm = extra.at("algorithm");
  kernel.workspace_bytes = count(extra.at("workspace_bytes"));
  kernel.is_in_place = extra.at("in_place");
  kernel.fastest = seconds(extra.at("fastest_s"));
  kernel.slowest = seconds(extra.at("slowest_s"));
  kernel.idle = seconds(extra.at("idle_s"));
  kernel.layout_copy = seconds(extra.at("layout_copy_s"));
  kernel.loops = seconds(extra.value("loops_s", 0.0));
  kernel.stretches = decode_stretches(extra);
  double total = 0;
  for (const Json& source : extra.at("sources")) {
    kernel.sources.push_back(
        {source.at("layer"), source.at("phase"), bounded(source.at("share"), 2, "a share")});
    total += kernel.sources.back().share;
  }
  if (std::abs(total - 1) > 1e-6) fail("its sources' shares sum to {}", total);
}

KernelRecord decode_kernel(const Json& file, const std::string& id, TensorNumbers& numbers) try {
  const Json& graph = file.at("graph_exec");
  const Json& times = file.at("profiler");
  const Json& entry = graph.at("operator").at(id);
  const Json& footprint = member_or_null(member_or_null(times, "opr_footprint"), id);
  KernelRecord kernel{
      .id = id,
      .name = entry.at("name"),
      .type = entry.at("type"),
      .inputs = decode_operands(entry.at("input"), member_or_null(footprint, "in_shapes"),
                                graph.at("var"), numbers),
      .outputs = decode_operands(entry.at("output"), member_or_null(footprint, "out_shapes"),
                                 graph.at("var"), numbers),
      .device = longest_span(member_or_null(times.at("device"), id)),
      .host = longest_span(member_or_null(times.at("host"), id))};
  if (const Json& flops = member_or_null(footprint, "computation"); !flops.is_null()) {
    kernel.flops = bounded(flops, 1e30, "a count of FLOPs");
  }
  if (const Json& bytes = member_or_null(footprint, "memory"); !bytes.is_null())
    kernel.bytes = bounded(bytes, kMostTensorBytes, "a size");
  if (file.contains("format_version") && member_or_null(entry, "extra").contains("sources")) {
    decode_extra(entry.at("extra"), kernel);
  } else {
    kernel.sources = {{kernel.name, "unknown"}};
    kernel.fastest = kernel.slowest = kernel.seconds();
  }
  return kernel;
} catch (const std::exception& error) {
  fail("operator {:?}: {}", id, error.what());
}

// Those of the sequence in its order, then any others.
std::vector<KernelRecord> decode_kernels(const Json& file) {
  const Json& graph = file.at("graph_exec");
  std::vector<KernelRecord> kernels;
  std::unordered_set<std::string> seen;
  TensorNumbers numbers;
  const auto add = [&](const std::string& id) {
    if (seen.insert(id).second) kernels.push_back(decode_kernel(file, id, numbers));
  };
  for (const Json& id : member_or_null(graph, "comp_seq")) add(id);
  for (const auto& [id, entry] : graph.at("operator").items()) add(id);
  if (std::ranges::none_of(
          kernels, [](const KernelRecord& kernel) { return kernel.device || kernel.host; })) {
    fail("it times no operator");
  }
  return kernels;
}

void decode_memory(const Json& memory, Profile& profile) {
  profile.process = {.tensors_are_on_host = memory.at("tensors_on_host"),
                     .reserved_bytes = count(memory.at("reserved_bytes")),
                     .reserved_resident_bytes = count(memory.at("reserved_rss_bytes")),
                     .arena_bytes = count(memory.at("arena_bytes")),
                     .resident_bytes = count(memory.at("rss_bytes")),
                     .resident_file_bytes = count(memory.at("rss_file_bytes")),
                     .peak_resident_bytes = count(memory.at("peak_rss_bytes"))};
  double total = 0;
  for (const Json& tensor : memory.at("tensors")) {
    const auto* role =
        std::ranges::find(kRoleNames, tensor.at("role").get_ref<const std::string&>());
    const TensorLife& life = profile.tensors.emplace_back(TensorLife{
        {{tensor.at("name"),
          role != kRoleNames.end() ? static_cast<Role>(role - kRoleNames.begin()) : Role::kOther},
         count(tensor.at("bytes"))},
        count(tensor.at("first")),
        count(tensor.at("last")),
        tensor.value("in_arena", false)});
    if (life.first > life.last || life.last >= profile.kernels.size()) {
      fail("the tensor {:?} lives outside the step", life.label.name);
    }
    total += static_cast<double>(life.bytes);
  }
  if (total > kMostBytesInAll) fail("its tensors have {} bytes", total);
}

void decode_additions(const Json& file, Profile& profile) {
  const Json& run = file.at("run");
  const Json& machine = file.at("machine");
  profile.run = {.model = run.at("model"),
                 .mode = run.at("mode"),
                 .workload = run.at("workload"),
                 .device = machine.at("device"),
                 .hardware = machine.at("hardware"),
                 .threads = static_cast<int>(count(machine.at("threads"))),
                 .ranks = static_cast<int>(count(run.at("ranks"))),
                 .precision = run.at("precision"),
                 .tune_seconds = seconds(run.at("tune_s")),
                 .compile_seconds = seconds(run.at("compile_s")),
                 .caches = run.at("caches")};
  if (const Json& limits = member_or_null(machine, "limits"); !limits.is_null()) {
    profile.limits = {limits.at("flops"), limits.at("bytes_per_second"), limits.at("noise")};
    if (profile.limits->flops <= 0 || profile.limits->bytes_per_second <= 0)
      fail("the machine's limits are not positive");
  }
  const Json& steps = file.at("steps");
  for (const Json& step : steps.at("step_s")) profile.step_seconds.push_back(seconds(step));
  for (const Json& step : steps.at("unrecorded_step_s"))
    profile.unrecorded_step_seconds.push_back(seconds(step));
  profile.input_seconds = seconds(steps.at("input_s"));
  profile.tail_seconds = seconds(steps.at("tail_s"));
  profile.slow_rank_seconds = seconds(steps.value("slow_rank_wait_s", 0.0));
  profile.stretches = decode_stretches(steps);
  for (const KernelRecord& kernel : profile.kernels) {
    if (!profile.stretches.empty() && kernel.stretches.size() != profile.stretches.size())
      fail("operator {:?} has other stretches than the steps", kernel.id);
  }
  decode_memory(file.at("memory"), profile);
}

bool is_report(const Json& file) { return file.contains("metrics"); }

std::string_view what_it_is(const Json& file) {
  if (file.contains("traceEvents"))
    return "it is a trace, for Perfetto. --dump-prof writes a profile";
  if (is_report(file)) return "it is a report. --dump-prof writes a profile";
  return R"(it has no "graph_exec" and "profiler")";
}

}  // namespace

Profile decode_profile(const Json& file, const std::filesystem::path& path) {
  if (!file.contains("graph_exec") || !file.contains("profiler")) {
    fail("{} is not a profile: {}", path.string(), what_it_is(file));
  }
  if (file.contains("format_version") && file["format_version"] != kProfileVersion) {
    fail("{} is a profile of version {}, and this Tandem reads version {}", path.string(),
         dump_json(file["format_version"]), kProfileVersion);
  }
  try {
    Profile profile{decode_kernels(file)};
    if (file.contains("run")) decode_additions(file, profile);
    return profile;
  } catch (const Json::exception& error) {
    fail("{} is a damaged profile: {}", path.string(), error.what());
  } catch (const InputError& error) {
    fail("{} is a damaged profile: {}", path.string(), error.what());
  }
}

std::optional<Profile> read_profile_unless_report(const std::filesystem::path& path) {
  const Json file = read_json(path);
  if (is_report(file)) return std::nullopt;
  return decode_profile(file, path);
}

Profile read_profile(const std::filesystem::path& path) {
  return decode_profile(read_json(path), path);
}

}  // namespace tandem::profiler
