#pragma once

#include "integration/distributed/team.h"
#include "integration/training/learner.h"
#include "integration/training/result.h"

namespace tandem {

// The loss, the weights or the optimiser's state are no longer finite.
struct Diverged : std::exception {
  explicit Diverged(std::string name = {}) : tensor(std::move(name)) {}

  // Empty for the loss.
  std::string tensor;
};

// Keeps what a run has learnt: its record, its checkpoints and its weights. All the ranks make the
// same calls, though only some have files to write.
class Keeper {
 public:
  Keeper(const TrainOptions& options, const Workload& workload, Team& team, Learner& learner,
         RunRecord& record);

  // These bring the record up to date.
  void note_algorithms();
  void note_quantizers();

  // Throws Diverged if any rank is to write state that is not finite. Call it before writing.
  void require_finite();
  // These write nothing unless the flags ask for it.
  void write_checkpoint();
  // For a run that stops early, --save asks for a checkpoint too. Calls `require_finite`.
  void write_unfinished();
  void write_weights();

  const std::optional<WrittenCheckpoint>& last_checkpoint() const { return last_checkpoint_; }

 private:
  void write_checkpoint_to(const std::filesystem::path& path);

  const TrainOptions& options_;
  const Workload& workload_;
  Team& team_;
  Learner& learner_;
  RunRecord& record_;
  bool has_files_ = false;
  std::optional<WrittenCheckpoint> last_checkpoint_;
};

}  // namespace tandem
