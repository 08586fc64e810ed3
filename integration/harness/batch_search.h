// Searches for the largest batch that fits. Both give 0 if none does, and at most kLargestBatch.
#pragma once

#include <cstdint>
#include <functional>

namespace tandem {

inline constexpr int64_t kLargestBatch = 1'000'000'000;

// `load` is the share of the room that a batch needs. That is nearly linear, so a few calls do.
int64_t largest_batch_by_load(const std::function<double(int64_t)>& load);

// Doubles from `first` on, and then bisects.
int64_t largest_batch_by_trial(int64_t first, const std::function<bool(int64_t)>& fits);

}  // namespace tandem
