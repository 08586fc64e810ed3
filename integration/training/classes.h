// Holds the data's classes against those that the weights were trained on.
#pragma once

#include "integration/training/workload.h"

namespace tandem {

// The size of a built-in model's head.
int64_t choose_classes(const TrainOptions& options, const Workload& workload);

// Empty if the weights' head suits a built-in model's classes. Throws InputError if it does not,
// and the run would give answers from a fresh one.
std::string why_head_is_fresh(const TrainOptions& options, const Workload& workload);

// A model file's head is a part of its graph, and cannot start fresh. Throws InputError.
void require_classes_of_file(const TrainOptions& options, const Workload& workload);

}  // namespace tandem
