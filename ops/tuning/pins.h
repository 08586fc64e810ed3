// Pins name the algorithm of some layers, in place of the heuristic and of fast-run.
#pragma once

#include "ops/kernels/table.h"
#include "ops/tuning/tuning.h"

namespace tandem {

struct LayerProblem {
  Problem problem;
  std::string layer;
};

// The algorithms that the pins ask of this layer, the last first.
std::vector<std::string_view> pinned_algorithms(std::span<const AlgorithmPin> pins,
                                                const Problem& problem, const std::string& layer);

// The first candidate that has this name, or a name that goes on from it after a colon.
std::optional<Candidate> find_algorithm(const KernelTable& table, const Problem& problem,
                                        std::string_view algorithm);

// Throws InputError for a pin that changes nothing in a step, and warns of one that only some of
// its convolutions have on offer.
void require_use_for(std::span<const AlgorithmPin> pins, std::span<const LayerProblem> step,
                     const KernelTable& table);

}  // namespace tandem
