// What a run that began in a checkpoint of version 1 needs, to go on as it began.
#pragma once

#include "integration/training/workload.h"

namespace tandem {

bool shuffled_in_version_1(const std::optional<Dataset>& dataset);

// Holds the model and the data to what version 1 recorded of them, and leaves the recipe as the
// present version has it. Throws InputError if they differ.
void upgrade_recipe(Settings& recipe, const TrainOptions& options, const Workload& workload);

}  // namespace tandem
