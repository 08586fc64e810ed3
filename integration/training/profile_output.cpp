#include "integration/training/profile_output.h"

#include "profiler/files/profile_file.h"
#include "profiler/files/trace_file.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/valgrind.h"

namespace tandem {
namespace {

std::optional<MachineLimits> limits_for(const TrainOptions& options) {
  // These would take minutes, and no one wants their roofline.
  if (valgrind::is_running() || !target_of(options.device).is_for_speed) return std::nullopt;
  try {
    return measure_limits(options.device, options.dtype, uses_tf32(options));
  } catch (const Interrupted&) {
    return std::nullopt;
  } catch (const OutOfMemory&) {
    warn("there is no room to measure the machine's limits, so the profile has none");
    return std::nullopt;
  }
}

}  // namespace

profiler::Profile labelled(profiler::Profile profile, const TrainOptions& options,
                           std::string workload) {
  profiler::RunFacts& run = *profile.run;
  run.model = options.model;
  run.mode = mode_name(options.compile);
  run.workload = std::move(workload);
  run.precision = uses_tf32(options) ? "tf32" : precision_name(options.dtype);
  return profile;
}

void write_profile(const TrainOptions& options, profiler::Profile profile) {
  profile.limits = limits_for(options);
  write_file(options.profile, profiler::format_profile(profile));
}

void write_profile_and_trace(const TrainOptions& options, const RunResult& result) {
  if (!result.recorder) return;
  if (result.recorder->steps().empty())
    return warn("no full batch was timed, so there is no profile or trace");
  const std::string_view task = options.only_inference ? "inference"
                                : options.run_step     ? "training"
                                                       : "training with no update";
  profiler::Profile profile = labelled(
      result.recorder->profile(), options,
      fmt::format("{}, batch {}, {}", task, summarize_steps(result.steps)->images / options.ranks,
                  describe_sample(result.inputs)));
  const Compilation& work = result.compilation;
  profiler::RunFacts& run = *profile.run;
  run.tune_seconds = work.tune_seconds;
  run.compile_seconds = std::max(
      work.trace_seconds + work.plan_seconds + work.jit_seconds + work.kernel_seconds, 0.0);
  run.caches = work.cache_state;
  run.ranks = options.ranks;
  profile.slow_rank_seconds = summarize_waits(result.steps).for_slower_seconds.at(options.rank);
  if (!options.trace.empty())
    write_file(options.trace, profiler::format_trace(profile, result.recorder->steps()));
  if (!options.profile.empty()) write_profile(options, std::move(profile));
}

}  // namespace tandem
