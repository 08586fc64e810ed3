// The settings that a checkpoint records, and holds a resumed run to.
#pragma once

#include "integration/training/checkpoint.h"
#include "integration/training/run_plan.h"
#include "integration/training/workload.h"

namespace tandem {

// The model and the data, by their contents. Reading them takes time, so it is empty for a lone
// process that neither resumes nor keeps anything.
Settings identity_of(const TrainOptions& options, const Workload& workload);
std::string describe_data(const Dataset& dataset, const Fingerprint& fingerprint);

// The part of the recipe that the plan gives: the lengths of an epoch and of the schedule.
Settings lengths_of(const TrainOptions& options, const RunPlan& plan, int64_t steps_per_epoch);
Settings execution_of(const TrainOptions& options);

// All on which the ranks of a job must agree. Their hardware and threads may differ.
Settings shared_settings_of(TrainOptions options, const Workload& workload, const RunPlan& plan,
                            const Progress& progress, const Settings& identity);

// Throws InputError, naming each difference.
void require_same_recipe(const std::filesystem::path& checkpoint, const Settings& before,
                         const Settings& now);

// The checkpoint's record if the run resumes one, else an empty record, with this run's settings.
RunRecord open_record(const TrainOptions& options, const Workload& workload,
                      const Settings& identity);

}  // namespace tandem
