#include "integration/training/keeper.h"

#include "integration/importers/onnx_file.h"
#include "integration/training/checkpoint_paths.h"
#include "integration/training/output_names.h"

namespace tandem {

Keeper::Keeper(const TrainOptions& options, const Workload& workload, Team& team, Learner& learner,
               RunRecord& record)
    : options_(options), workload_(workload), team_(team), learner_(learner), record_(record) {
  if (const ModelState& state = learner.state(); names_onnx_file(options.save)) {
    int64_t bytes = 0;
    for (const NamedTensors* group : {&state.learned, &state.fixed, &state.statistics}) {
      for (const NamedTensor& entry : *group) bytes += entry.tensor.type().bytes();
    }
    imported::require_room_in_onnx(bytes);
  }
  const std::string own = options.save.empty() && options.checkpoint.empty() ? "" : "yes";
  has_files_ = team.exchange(own) != std::vector<std::string>(team.size());
}

void Keeper::note_algorithms() {
  for (const Task task : {Task::kInference, Task::kTraining}) {
    for (const auto& [problem, algorithm] : learner_.runner(task).choices())
      record_.algorithms[problem] = algorithm;
  }
}

void Keeper::note_quantizers() {
  if (options_.compile.memory.quantize) {
    record_.quantizers = team_.exchange(learner_.runner(Task::kTraining).quantizer_state());
  }
}

void Keeper::require_finite() {
  if (!has_files_) return;
  if (const std::optional<std::string> name =
          first_not_finite(learner_.state(), learner_.optimizer()))
    throw Diverged(*name);
}

void Keeper::write_checkpoint() { write_checkpoint_to(options_.checkpoint); }

void Keeper::write_unfinished() {
  // Ranks must note them together, and have done so if they stop by agreement.
  if (team_.size() == 1) note_quantizers();
  require_finite();
  write_checkpoint_to(unfinished_checkpoint(options_));
}

void Keeper::write_checkpoint_to(const std::filesystem::path& path) {
  if (path.empty()) return;
  note_algorithms();
  tandem::write_checkpoint(path, record_, learner_.state(), learner_.batches_tracked(),
                           learner_.optimizer(), workload_.class_names);
  last_checkpoint_ = {path, record_.progress.step};
}

void Keeper::write_weights() {
  if (options_.save.empty()) return;
  if (names_onnx_file(options_.save))
    return imported::write_onnx(options_.save, workload_.network_of(learner_.model()));
  tandem::write_weights(options_.save, learner_.state(), learner_.batches_tracked(),
                        workload_.class_names);
}

}  // namespace tandem
