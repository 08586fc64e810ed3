#pragma once

#include "profiler/analysis/projection.h"
#include "profiler/analysis/selection.h"

namespace tandem {

// Those that were measured with the profile, or else this CPU's, with a warning.
MachineLimits limits_for(const profiler::Profile& profile);

std::string format_profile_page(const profiler::Profile& profile);

std::string format_kernels(const profiler::Profile& profile, const profiler::Query& query,
                           profiler::Clock clock);
std::string format_names(const profiler::Profile& profile, const profiler::Query& query,
                         profiler::Clock clock);
std::string format_roofline(const profiler::Profile& profile, const profiler::Query& query,
                            const MachineLimits& limits);
std::string format_fusion(const profiler::Profile& profile, const profiler::Query& query);
std::string format_projections(const std::vector<profiler::Projection>& projections,
                               const profiler::Network& network);
// `top` is the number of tensors to name, or 0 for all.
std::string format_peak(const profiler::Profile& profile, size_t top);
std::string format_memory(const profiler::Profile& profile, size_t top);

}  // namespace tandem
