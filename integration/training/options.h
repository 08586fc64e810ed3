// Everything that the flags of `tandem train` say. docs/command.md describes them.
#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "graph/split/grid.h"
#include "integration/nn/tensor_role.h"
#include "integration/training/loss_flags.h"
#include "integration/training/update_flags.h"
#include "ops/tuning/tuning.h"
#include "tandem/compile.h"

namespace tandem {

struct TrainOptions {
  std::string model = "resnet50";
  // For each rank.
  int64_t batch_size = 64;
  // Whether anything but the default has set it.
  bool has_batch_size = false;
  std::map<std::string, Shape> input_shapes;
  int rank = 0;
  int ranks = 1;
  std::optional<int64_t> image_size;
  std::optional<int64_t> classes;

  Device device;
  DType dtype = DType::kF32;
  CompileOptions compile;
  std::optional<UnitGrid> split;
  // From --algorithm, in their order.
  std::vector<AlgorithmPin> pins;

  // From --learn and --freeze, in their order.
  std::vector<RolePattern> roles;
  bool run_step = true;
  bool track_bn_stats = true;
  bool only_inference = false;
  bool accuracy = true;
  bool validate = true;
  // Whether the command gives outputs or an accuracy from weights that it does not learn, rather
  // than only times them.
  bool gives_answers = false;

  bool warm_up = true;
  std::optional<int64_t> warm_up_steps;
  std::optional<int64_t> timed_steps;
  std::optional<int64_t> epochs;
  std::optional<int64_t> max_epoch_steps;
  // The socket on which another process gives this one its turns.
  std::optional<int> turns_descriptor;

  LossFlags loss;
  UpdateFlags update;
  uint64_t seed = 0;

  std::filesystem::path data;
  std::filesystem::path validation_data;
  // 0 chooses from the CPU quota.
  int loader_threads = 0;
  // Yes if it is not given, except for some runs that began in a checkpoint of version 1.
  std::optional<bool> shuffle;
  bool augment = true;

  std::filesystem::path weights;
  std::filesystem::path resume;
  std::filesystem::path save;
  std::filesystem::path checkpoint;
  bool overwrite = false;
  std::filesystem::path report;
  std::filesystem::path save_logits;
  std::filesystem::path profile;
  std::filesystem::path trace;

  // Empty if `model` names no file.
  std::filesystem::path model_file() const;

  bool learns() const { return !only_inference && run_step && update.base_rate() > 0; }
  bool starts_from_random_weights() const {
    return weights.empty() && resume.empty() && model_file().empty();
  }

  // Inference on data with no count of steps means one pass over the data.
  bool counts_epochs() const {
    return epochs || max_epoch_steps || (only_inference && !data.empty() && !timed_steps);
  }
  bool asks_for_validation() const { return !only_inference && validate && counts_epochs(); }
};

// Throws InputError for flags that contradict each other, and for an output that cannot be written
// or would replace an input or a checkpoint. It is quick, so that no mistake is found after hours
// of work.
void check_options(const TrainOptions& options);

inline constexpr std::array<std::string_view, 4> kModes{"eager", "static", "fastrun", "jit"};

// Sets what the mode is short for, and keeps the rest of `options`.
CompileOptions with_mode(CompileOptions options, std::string_view mode);
// "custom" if no mode is short for these options.
std::string_view mode_name(const CompileOptions& options);
// Such as "eager,jit".
std::vector<std::string> parse_modes(std::string_view text);

// Each as "PATTERN=NAME".
std::vector<std::string> describe_pins(const TrainOptions& options);

std::string_view precision_name(DType dtype);
// Whether --tf32 has any effect.
bool uses_tf32(const TrainOptions& options);

}  // namespace tandem
