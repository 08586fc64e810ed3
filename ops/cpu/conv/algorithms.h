#pragma once

#include "ops/cpu/conv/job.h"

namespace tandem::conv {

// All that suit the job. Each name is a family's, and then perhaps a colon and a variant.
std::vector<Algorithm> algorithms_for(const Job& job);
Algorithm named_algorithm(const Job& job, std::string_view name);

Algorithm direct_to_target(const Job& job);
Algorithm direct_to_weight(const Job& job);

Algorithm depthwise_to_target(const Job& job);
Algorithm depthwise_to_weight(const Job& job);

struct TileGrid;
// If it `pairs`, it rounds the transformed factors to bf16. The source then has whole chunks.
Algorithm winograd_to_target(const Job& job, const TileGrid& grid, bool pairs = false);
Algorithm winograd_to_weight(const Job& job, const TileGrid& grid);

// `Plan` has the sizes, which are cheap to work out, and `Runner` is the kernel made from it.
template <class Runner, class Plan>
Algorithm algorithm_of(const Plan& plan) {
  Algorithm algorithm{.workspace_bytes = plan.workspace.bytes(),
                      .task_sizes = [split = plan.split] { return split.task_sizes(); },
                      .make = [plan] { return std::make_unique<Runner>(plan); }};
  if constexpr (requires { &Plan::pack; }) {
    algorithm.packed_floats = plan.packed_floats();
    algorithm.pack = [plan](const void* weight, float* packed) { plan.pack(weight, packed); };
  }
  return algorithm;
}

}  // namespace tandem::conv
