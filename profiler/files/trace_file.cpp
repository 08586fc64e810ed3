#include "profiler/files/trace_file.h"

#include <fmt/format.h>

#include <cmath>
#include <numeric>
#include <utility>

#include "profiler/files/json.h"

namespace tandem::profiler {
namespace {

constexpr size_t kMostSteps = 5;

enum Track : uint8_t { kSteps = 1, kPhases, kDevice, kHost };

class TraceWriter {
 public:
  explicit TraceWriter(const Profile& profile)
      : profile_(profile), timeline_(memory_timeline(profile.tensors)) {
    add({{"ph", "M"}, {"name", "process_name"}, {"args", {{"name", profile.title()}}}});
    name_track(kSteps, "steps");
    name_track(kPhases, "phases");
    name_track(kDevice, "kernels on " + profile.run->device);
    if (has_host_track()) name_track(kHost, "launches on the host");
  }

  void add_step(const StepSample& step, size_t number) {
    slice(kSteps, fmt::format("step {}", number + 1), 0, step.input_seconds + step.seconds);
    slice(kPhases, "waiting for data", 0, step.input_seconds);
    origin_ += step.input_seconds;
    add_phases(step);
    for (size_t i = 0; i < step.kernels.size(); ++i) {
      const KernelRecord& kernel = profile_.kernels[i];
      const KernelSample& sample = step.kernels[i];
      const std::string name = fmt::format("{} {}", kernel.type, kernel.name);
      slice(kDevice, name, sample.device_start, sample.device_end,
            {{"id", kernel.id},
             {"op", kernel.op},
             {"algorithm", kernel.algorithm},
             {"flops", kernel.flops.value_or(0)},
             {"bytes", kernel.bytes}});
      if (has_host_track()) slice(kHost, name, sample.host_start, sample.host_end);
      if (i < timeline_.size()) count_memory(sample.device_start, timeline_[i]);
    }
    origin_ += step.seconds;
  }

  std::string finish() const {
    return fmt::format(
        "{{\"format_version\":1,\"displayTimeUnit\":\"ms\",\"traceEvents\":[\n{}\n]}}\n", events_);
  }

 private:
  bool has_host_track() const { return !profile_.process.tensors_are_on_host; }

  void add(Json event) {
    event["pid"] = 1;
    events_ += (events_.empty() ? "" : ",\n") + dump_json(event);
  }

  void name_track(Track track, const std::string& name) {
    add({{"ph", "M"}, {"name", "thread_name"}, {"tid", track}, {"args", {{"name", name}}}});
  }

  // Whole nanoseconds, so that rounding cannot make neighbours overlap.
  double nanoseconds(double seconds) const { return std::round(1e9 * (origin_ + seconds)); }

  void slice(Track track, const std::string& name, double start, double end,
             Json details = Json::object()) {
    add({{"ph", "X"},
         {"name", name},
         {"tid", track},
         {"ts", nanoseconds(start) / 1e3},
         {"dur", (nanoseconds(end) - nanoseconds(start)) / 1e3},
         {"args", std::move(details)}});
  }

  void add_phases(const StepSample& step) {
    const auto phase = [&](size_t kernel) { return profile_.kernels[kernel].sources[0].phase; };
    for (size_t first = 0, i = 1; i <= step.kernels.size(); ++i) {
      if (i < step.kernels.size() && phase(i) == phase(first)) continue;
      slice(kPhases, phase(first), step.kernels[first].device_start,
            step.kernels[i - 1].device_end);
      first = i;
    }
  }

  // A counter's event gives all of its series: one that is left out would read as zero.
  void count_memory(double time, const BytesByRole& bytes) {
    if (std::exchange(counted_, bytes) == bytes) return;
    Json series{{"all tensors", std::accumulate(bytes.begin(), bytes.end(), int64_t{0})}};
    for (size_t role = 0; role < static_cast<size_t>(Role::kArena); ++role)
      series[kRoleNames.at(role)] = bytes.at(role);
    add({{"ph", "C"},
         {"name", "memory"},
         {"ts", nanoseconds(time) / 1e3},
         {"args", std::move(series)}});
  }

  const Profile& profile_;
  std::vector<BytesByRole> timeline_;
  BytesByRole counted_{};
  double origin_ = 0;
  std::string events_;
};

}  // namespace

std::string format_trace(const Profile& profile, const std::vector<StepSample>& steps) {
  TraceWriter writer(profile);
  for (size_t i = 0; i < std::min(steps.size(), kMostSteps); ++i) writer.add_step(steps[i], i);
  return writer.finish();
}

}  // namespace tandem::profiler
