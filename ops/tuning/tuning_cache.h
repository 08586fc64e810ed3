#pragma once

#include "ops/kernels/kernel.h"
#include "ops/tuning/tuning.h"

namespace tandem {

// Everything that a timing depends on. `versions` is that of the kernel families.
std::string tuning_key(const Problem& problem, std::string_view versions);

// Empty if the cache has none. Rejections are not stored, since they depend on the policy.
std::vector<Trial> load_trials(const std::string& key);
void store_trials(const std::string& key, const std::vector<Trial>& trials);

}  // namespace tandem
