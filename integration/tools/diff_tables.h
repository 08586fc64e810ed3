#pragma once

#include "profiler/analysis/diff.h"

namespace tandem {

// The causes, the `top` layers (or all, for 0), and when the start-up is repaid.
std::string format_diff(const profiler::Diff& diff, const profiler::Profile& first,
                        const profiler::Profile& second, size_t top);

// `comparison` is JSON, from `tandem compare`.
std::string format_diff_page(const profiler::Profile& first, const profiler::Profile& second,
                             const profiler::Diff& diff, std::string_view comparison = "null");

}  // namespace tandem
