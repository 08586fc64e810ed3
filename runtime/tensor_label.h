#pragma once

// Says what a piece of a device's memory is for, in profiles and when memory runs out.

#include <array>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

enum class Role : uint8_t {
  kWeights,
  kOptimizerState,
  kInputs,
  kSavedActivations,
  // Those that the backward pass does not read.
  kActivations,
  kGradients,
  kWorkspace,
  kOther,
  // Holds tensors, and is not one.
  kArena,
};

// Profiles store these names.
inline constexpr std::array<std::string_view, 9> kRoleNames{
    "weights",   "optimiser state", "inputs", "saved activations", "other activations", "gradients",
    "workspace", "other",           "arena"};
inline std::string_view format_as(Role role) { return kRoleNames.at(static_cast<size_t>(role)); }

struct TensorLabel {
  std::string name;
  Role role = Role::kOther;
};

struct LiveTensor {
  TensorLabel label;
  int64_t bytes = 0;
};

// Live from one kernel of a step to another, both included.
struct TensorLife : LiveTensor {
  int64_t first = 0;
  int64_t last = 0;
  bool is_in_arena = false;
};

using BytesByRole = std::array<int64_t, kRoleNames.size()>;
BytesByRole bytes_by_role(const std::vector<LiveTensor>& tensors);

// What is live during each kernel.
std::vector<BytesByRole> memory_timeline(const std::vector<TensorLife>& lives);

struct MemoryPeak {
  int64_t kernel = 0;
  int64_t bytes = 0;
  // Largest first.
  std::vector<LiveTensor> tensors;
};
MemoryPeak find_peak(const std::vector<TensorLife>& lives);

// Lines of text: the bytes of each role, then the largest tensors.
std::string describe_tensors(std::vector<LiveTensor> tensors, size_t most_names = 10);

}  // namespace tandem
