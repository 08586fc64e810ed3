// Ways for a static training step to hold less memory.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>

namespace tandem {

enum class BitAllocation : uint8_t {
  kEven,
  // Within a layer, samples with wider ranges get more bits.
  kBySample,
  // So do the layers whose error costs most.
  kByLayer,
};

struct MemoryOptions {
  // Computes activations again in the backward pass. Exact.
  bool recompute = false;
  // Keeps them in a few bits. The forward pass is exact, and gradients get unbiased noise.
  bool quantize = false;
  // Keeps them in host memory, from a GPU, or in a file, from a CPU. Exact.
  bool swap = false;
  // The most bytes of tensors on the device. With one, a step uses only as much of the methods
  // above as it takes to fit, or of recompute and swap if none is set, and else throws OutOfMemory.
  std::optional<int64_t> budget;

  // By default $TMPDIR, or else /var/tmp.
  std::filesystem::path swap_dir;

  double mean_bits = 2;
  int most_bits = 8;
  BitAllocation allocation = BitAllocation::kByLayer;
  // For the quantiser's rounding.
  uint64_t seed = 0;
};

}  // namespace tandem
