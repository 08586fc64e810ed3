// The words for the options of memory, on the command line and in reports.
#pragma once

#include <array>
#include <string>
#include <string_view>

#include "tandem/memory.h"

namespace tandem {

inline constexpr std::string_view kExact = "exact";
// In the order of BitAllocation.
inline constexpr std::array<std::string_view, 3> kAllocationNames{"pg", "ps", "pl"};

// From "exact", or methods joined by "+". Keeps the rest of `options`.
MemoryOptions with_methods(MemoryOptions options, std::string_view names);
std::string method_names(const MemoryOptions& options);
// Such as "quantize (2 bits) within 8.00 GiB". Empty for exact with no budget.
std::string describe_memory(const MemoryOptions& options);

}  // namespace tandem
