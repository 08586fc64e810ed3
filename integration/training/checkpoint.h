// A checkpoint is a file of weights that also holds the optimiser's tensors and a record of the
// run. docs/formats.md describes it.
#pragma once

#include "integration/training/class_names.h"
#include "integration/training/progress.h"
#include "integration/training/weights.h"
#include "ops/tuning/tuning.h"
#include "tandem/optimizer.h"

namespace tandem {

// The values of flags, under the flags' names.
using Settings = std::map<std::string, std::string>;

inline constexpr int kCheckpointVersion = 2;

struct RunRecord {
  // Of the file that it was read from, and of the run's first checkpoint.
  int version = kCheckpointVersion;
  int first_version = kCheckpointVersion;
  // What is learnt depends on these, so a resumed run must repeat them.
  Settings recipe;
  // Only the rounding depends on these.
  Settings execution;
  // The tensors of the file that the run does not learn, apart from running statistics. Version 1
  // stored none such.
  std::vector<std::string> fixed;
  Progress progress;
  AlgorithmChoices algorithms;
  // For each rank. Empty unless the run quantises.
  std::vector<std::string> quantizers;
};

// `optimizer` may be null.
void write_checkpoint(const std::filesystem::path& path, const RunRecord& record,
                      const ModelState& model, int64_t batches_tracked, const Optimizer* optimizer,
                      const ClassNames& class_names = {});

// The name of the first tensor of a checkpoint that would hold a NaN or an infinity.
std::optional<std::string> first_not_finite(const ModelState& model, const Optimizer* optimizer);

// Also true of a checkpoint that is damaged or cut off.
bool is_checkpoint(const std::filesystem::path& path);

// Opens weights or a checkpoint. Throws InputError for a checkpoint that fails its checksum.
std::unique_ptr<SafetensorsReader> open_weights(const std::filesystem::path& path);

// Throws InputError if the file is not a checkpoint, is damaged, or is of a later version.
RunRecord read_run_record(const SafetensorsReader& file);
// The version in which the file's run began. Empty for a file that is no checkpoint.
std::optional<int> first_version_of(const SafetensorsReader& file);
void load_optimizer(const SafetensorsReader& file, Optimizer& optimizer);

// Such as "--lr was 0.1 and is now 0.2", for each setting in both. Empty if they all agree.
std::string describe_changes(const Settings& before, const Settings& now);

}  // namespace tandem
