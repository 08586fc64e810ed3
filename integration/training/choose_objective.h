// Settles the loss. Both throw InputError if it does not suit the model or the labels.
#pragma once

#include "integration/importers/batch_layout.h"
#include "integration/training/objective.h"
#include "integration/training/options.h"

namespace tandem {

// `data` is null for the random batch.
Objective objective_of_built_in(const TrainOptions& options, int64_t classes, const Split* data);
// It may leave out the network's last node, where the loss does that work.
Objective objective_of_file(const TrainOptions& options, imported::Network& network,
                            const imported::BatchLayout& layout, const Split* data);

}  // namespace tandem
