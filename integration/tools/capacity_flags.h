// The flags of `tandem max-batch` and `tandem fit`.
#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "integration/io/flag_table.h"

namespace tandem {

struct CapacityOptions {
  std::optional<int64_t> memory_size;
  bool probes = false;
  bool confirms = true;

  std::vector<std::filesystem::path> files;
  double sample = 1;
  uint64_t seed = 0;
};

void add_max_batch_flags(const FlagGroup& flags, CapacityOptions& options);
void add_fit_flags(const FlagGroup& flags, CapacityOptions& options, std::filesystem::path* output);

}  // namespace tandem
