#pragma once

#include "integration/training/options.h"
#include "integration/training/result.h"
#include "profiler/profile.h"

namespace tandem {

// With the run's model, mode and precision.
profiler::Profile labelled(profiler::Profile profile, const TrainOptions& options,
                           std::string workload);
// To the file of --dump-prof, with the machine's limits.
void write_profile(const TrainOptions& options, profiler::Profile profile);

// Writes the files of --dump-prof and --dump-trace. It measures the machine's limits for the
// roofline, so call it once the run has let go of its memory.
void write_profile_and_trace(const TrainOptions& options, const RunResult& result);

}  // namespace tandem
