// What a run of `tandem train` found.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "integration/api/step_runner.h"
#include "integration/data/fields.h"
#include "integration/training/objective.h"
#include "integration/training/progress.h"

namespace tandem {

namespace profiler {
class Recorder;
}

enum class Outcome : uint8_t { kFinished, kInterrupted, kDiverged };

struct TimedStep {
  // Of all the ranks.
  int64_t images = 0;
  // Wall time, the wait for data included.
  double seconds = 0;
  double wait_seconds = 0;
  double loss = 0;
  // For each rank, how long the averaging of gradients held it up. The least of them is
  // communication that no work hides, since the last rank to arrive waits for no other. What a rank
  // has beyond that, it spent waiting for a slower one.
  std::vector<double> held_seconds;
};

// Medians over the steps.
struct RankWaits {
  double exposed_seconds = 0;
  std::vector<double> for_slower_seconds;
};
RankWaits summarize_waits(const std::vector<TimedStep>& steps);

// Summed over every step that a run compiled.
struct Compilation {
  int compiles = 0;
  double trace_seconds = 0;
  double plan_seconds = 0;
  double tune_seconds = 0;
  double jit_seconds = 0;
  double kernel_seconds = 0;
  // Whether tuning results and generated kernels were found on disk: "cold", "partly warm", "warm"
  // or "unused".
  std::string_view cache_state = "unused";
};
// `runners` are all that the process has, in the order in which they compiled.
Compilation summarize_compilation(const std::vector<const StepRunner*>& runners,
                                  const CompileOptions& options);

struct LossScaling {
  double scale = 0;
  int64_t skipped_steps = 0;
};

struct WrittenCheckpoint {
  std::filesystem::path path;
  int64_t step = 0;
};

struct RunResult {
  Outcome outcome = Outcome::kFinished;
  // The tensor that diverged. Empty for the loss.
  std::string diverged_tensor;
  Fields inputs;
  Objective objective;
  // 0 for a file whose loss has none.
  int64_t classes = 0;
  // The names of the tensors, in training.
  std::vector<std::string> learned;
  std::vector<std::string> fixed;
  // Empty for the random batch.
  std::string data_format;
  // "validation", "test" or "only". Empty if the run scores no data.
  std::string scored_split;
  bool shuffles = true;
  int64_t warm_up_steps = 0;

  Progress progress;
  // Of training, or of inference if there is no training.
  std::vector<TimedStep> steps;
  int64_t skipped_images = 0;
  // "UCC" or "NCCL". Empty for a process alone.
  std::string collectives;
  bool is_oversubscribed = false;
  // The last that this run wrote.
  std::optional<WrittenCheckpoint> checkpoint;

  // Of the step on a full batch.
  StepStats stats;
  Compilation compilation;
  // From the start of the command, or of the call of `run_command`, until the first step could run.
  double startup_seconds = 0;
  double total_seconds = 0;
  int64_t peak_tensor_bytes = 0;
  // What the allocator took from the device, its cache included.
  int64_t peak_reserved_bytes = 0;
  int64_t peak_resident_bytes = 0;
  // At the end of a run that trains in fp16.
  std::optional<LossScaling> loss_scaling;
  // Of the timed steps on full batches. Null unless a profile or a trace was asked for.
  std::shared_ptr<profiler::Recorder> recorder;
};

// Over the timed steps of full batches, as a short last batch would pass for a fast step.
struct StepTimes {
  int64_t count = 0;
  int64_t images = 0;
  double median = 0;
  double fastest = 0;
  double slowest = 0;

  double images_per_second() const { return static_cast<double>(images) / median; }
};
// Empty if no step was timed.
std::optional<StepTimes> summarize_steps(const std::vector<TimedStep>& steps);

double wait_seconds(const std::vector<TimedStep>& steps);

}  // namespace tandem
