#pragma once

#include "integration/tools/arguments.h"
#include "integration/training/flags.h"

namespace tandem {

// Works out this process's rank, its share of the batch and its device. A process that only starts
// others opens no device.
void resolve_rank_and_device(ModeFlags flags, Arguments& arguments);

}  // namespace tandem
