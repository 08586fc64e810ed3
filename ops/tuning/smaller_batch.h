#pragma once

#include "ops/kernels/kernel.h"

namespace tandem {

// The problem that fast-run times in this one's place. On a CPU, a convolution's time for each
// image settles once every thread has a few blocks of pixels, so all far larger batches share one
// timing.
Problem with_batch_to_time(Problem problem);

}  // namespace tandem
