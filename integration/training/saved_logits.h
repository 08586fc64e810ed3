#pragma once

#include <filesystem>
#include <span>

#include "integration/distributed/team.h"
#include "integration/io/safetensors.h"

namespace tandem {

// What --save-logits writes: a row for each image of a pass, from all the ranks.
class SavedLogits {
 public:
  explicit SavedLogits(int64_t classes) : classes_(classes) {}

  // Every rank calls it with its own rows, of which it has at most `most_rows`.
  void add(Team& team, int64_t most_rows, std::span<const float> logits,
           std::span<const int64_t> labels);
  void clear();
  void write(const std::filesystem::path& path, const Metadata& metadata) &&;

 private:
  int64_t classes_;
  std::vector<float> logits_;
  std::vector<int64_t> labels_;
};

}  // namespace tandem
