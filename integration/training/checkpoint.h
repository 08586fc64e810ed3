// A checkpoint is a file of weights that also holds the optimiser's tensors and a record of the
// run. docs/formats.md describes it.
#pragma once

#include "integration/training/progress.h"
#include "integration/training/weights.h"
#include "ops/tuning.h"
#include "tandem/optimizer.h"

namespace tandem {

// The values of flags, under the flags' names.
using Settings = std::map<std::string, std::string>;

struct RunRecord {
  // What is learnt depends on these, so a resumed run must repeat them.
  Settings recipe;
  // Only the rounding depends on these.
  Settings execution;
  Progress progress;
  AlgorithmChoices algorithms;
  // For each rank. Empty unless the run quantises.
  std::vector<std::string> quantizers;
};

// `optimizer` may be null.
void write_checkpoint(const std::filesystem::path& path, const RunRecord& record,
                      const Module& model, int64_t batches_tracked, const Sgd* optimizer);

// Throws InputError if the file is not a checkpoint, is damaged, or is of a later version.
RunRecord read_run_record(const SafetensorsReader& file);
void load_optimizer(const SafetensorsReader& file, Sgd& optimizer);

// Such as "--lr was 0.1 and is now 0.2", for each setting in both. Empty if they all agree.
std::string describe_changes(const Settings& before, const Settings& now);

}  // namespace tandem
