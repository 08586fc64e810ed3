// How kernels are chosen, and the record of what fast-run measured.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace tandem {

// One candidate's part in the search.
struct Trial {
  std::string algorithm;
  int64_t workspace_bytes = 0;
  bool deterministic = true;
  // The best of `runs` timed runs. A candidate that was ruled out before it ran has none.
  double seconds = 0;
  int runs = 0;
  // Against the reference, on a sample of the outputs: the largest difference over their RMS.
  double error = 0;
  // Why it cannot be chosen. Empty if it can.
  std::string rejection;
  // What the choice adds to `seconds` for the passes over memory that it could not take in.
  double unfused_seconds = 0;
};

struct TuningRecord {
  // The op with its attributes and input types.
  std::string problem;
  // Such as "conv2d", "conv2d_grad_input" or "conv2d_grad_weight".
  std::string op;
  // The first layer that needed it.
  std::string layer;
  int64_t flops = 0;
  // Whether all of this is of a smaller batch, which stood in for the step's.
  bool is_cut = false;
  // In the heuristic's order: without fast-run, the first one that is allowed runs.
  std::vector<Trial> trials;
  int chosen = 0;
  bool from_cache = false;
};

// The algorithm for each problem.
using AlgorithmChoices = std::map<std::string, std::string>;

// From `--algorithm PATTERN=NAME`.
struct AlgorithmPin {
  // Shell-style, over a layer's name, which may have the op after a colon.
  std::string layers;
  // A candidate's name, or the part of it before a colon.
  std::string algorithm;
};

struct KernelPolicy {
  bool fast_run = false;
  bool deterministic = false;
  std::optional<int64_t> workspace_limit;
  // Lets a GPU's convolutions and matrix products of f32 use TF32.
  bool tf32 = false;
  // Convolutions that can, will take in the loops around them.
  bool fuses_convolutions = false;
  // Such a convolution of f32 is never given to a library, which would need its images in memory.
  bool insists_on_fusing = false;
  // Only the sizes are wanted. No kernel is timed or made, and a step need not fit in memory.
  bool is_dry_run = false;
  // A dry run does time them, which takes the memory of one convolution.
  bool tunes_when_dry = false;
  // With fast-run, these are used without timing wherever they exist and are allowed, so that a
  // resumed run repeats its bits whatever the cache holds.
  AlgorithmChoices remembered;
  // These come before any other choice. Of those that a convolution has on offer, the last wins.
  std::vector<AlgorithmPin> pins;
  // Whether a pin that the first step has no use for is an error.
  bool requires_pins = true;
  // Called as problems are tuned, with the number done and the total. Eager mode meets its
  // problems one by one, and does not call it.
  std::function<void(int, int)> on_progress;
};

}  // namespace tandem
