// The steps that a run compiles: `train` and `plan` must agree on them.
#pragma once

#include "integration/training/learner.h"
#include "integration/training/run_plan.h"

namespace tandem {

// Whether training on `workload` is followed by validation in each epoch.
bool validates(const TrainOptions& options, const Workload& workload);

// Batch norm cannot train on one small image. Returns whether the feed had one to drop.
bool drop_lone_last_image(Learner& learner, Feed& training);

// Compiles every step that the run is sure to take, so that none fails to fit hours from now. The
// figures are those of the task's full batch, but the planned and captured bytes cover all steps.
// `validation` may be null.
StepStats prepare_steps(const TrainOptions& options, const RunPlan& plan, Learner& learner,
                        const Feed& feed, const Feed* validation);

}  // namespace tandem
