// Where checkpoints go, so that none is replaced by mistake.
#pragma once

#include "integration/training/options.h"

namespace tandem {

// Throws InputError if --save or --checkpoint would replace a checkpoint. The second may replace
// the one that the run resumes, or any with --overwrite.
void spare_checkpoints(const TrainOptions& options);

// Where a run that stops early leaves its progress. That of --checkpoint, or else a file beside
// that of --save: X.checkpoint, or the first of X.checkpoint.2 and so on that is free or being
// resumed. Empty if the run keeps no training.
std::filesystem::path unfinished_checkpoint(const TrainOptions& options);

}  // namespace tandem
