// What training does with each of a model's tensors, and how --learn and --freeze change that.
#pragma once

#include <cstdint>
#include <span>
#include <string>

namespace tandem {

// Model files store the numbers.
enum class TensorRole : uint8_t {
  // A constant of the model's code, which its `state_dict` does not hold.
  kLiteral = 1,
  // In the `state_dict`, and never changed.
  kBuffer = 2,
  // A batch norm's running mean or variance, which that layer updates.
  kStatistic = 3,
  kFrozen = 4,
  kLearned = 5,
  // The file does not say, and its values are no evidence.
  kUnstated = 6,
};

struct RolePattern {
  // Shell-style, over whole names.
  std::string pattern;
  bool learns = false;
};

struct RoleOfName {
  std::string_view name;
  TensorRole& role;
};

// The last match wins. A literal or a buffer is learned only by its exact name, and a statistic
// never. Throws InputError for a pattern that could change no tensor.
void apply_patterns(std::span<const RolePattern> patterns, std::span<const RoleOfName> tensors);

// The names with commas between them, and only a count for those past the first two dozen.
std::string some_names(std::span<const std::string> names);

// A word for a shell, as a pattern that matches just this name.
std::string pattern_for(std::string_view name);

}  // namespace tandem
