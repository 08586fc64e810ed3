#include "integration/training/settings.h"

#include <fmt/ranges.h>

#include "integration/api/version.h"
#include "integration/importers/onnx_file.h"
#include "integration/io/notice.h"
#include "integration/training/checkpoint_v1.h"
#include "integration/training/memory_flags.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

std::string yes_no(bool value) { return value ? "yes" : "no"; }

constexpr const char* kFileTimes = "the fingerprint of the times of the data's files";

std::string describe_model(const TrainOptions& options) {
  if (options.model_file().empty()) return options.model;
  Fingerprint fingerprint;
  fingerprint.add(MappedFile(options.model).bytes());
  for (const std::filesystem::path& file : imported::external_data_files(options.model)) {
    // The data of a tensor that the model never reads may be missing.
    if (std::filesystem::exists(file)) fingerprint.add(MappedFile(file).bytes());
  }
  return "a file with the fingerprint " + fingerprint.text();
}

// For inference, only the model matters.
Settings recipe_of(const TrainOptions& options, const Workload& workload) {
  Settings recipe{{"--num-classes", fmt::to_string(workload.classes)}};
  if (options.only_inference) return recipe;
  recipe.insert({{"--batch-size", fmt::to_string(options.batch_size)},
                 {"--num-gpu", fmt::to_string(options.ranks)},
                 {image_size_of(workload.inputs) ? "--image-size" : "a sample",
                  describe_sample(workload.inputs)},
                 {"--dtype", std::string(precision_name(options.dtype))},
                 {"--run-step", yes_no(options.run_step)},
                 {"--track-bn-stats", yes_no(options.track_bn_stats)},
                 {"--lr", fmt::to_string(options.sgd.learning_rate)},
                 {"--momentum", fmt::to_string(options.sgd.momentum)},
                 {"--weight-decay", fmt::to_string(options.sgd.weight_decay)},
                 {"--lr-schedule", fmt::to_string(options.schedule)},
                 {"--label-smoothing", fmt::to_string(options.label_smoothing)},
                 {"--seed", fmt::to_string(options.seed)},
                 {"--shuffle", yes_no(workload.shuffles)},
                 {"--augment", yes_no(options.augment)},
                 {"the unit of the run", options.counts_epochs() ? "--epochs" : "--run-iter"}});
  return recipe;
}

}  // namespace

std::string describe_data(const Dataset& dataset, const Fingerprint& fingerprint) {
  return fmt::format("{0} images ({1}, fingerprint {1}, {0}+{2} images, {3})",
                     dataset.train->size(), dataset.format,
                     dataset.validation ? dataset.validation->size() : 0, fingerprint.text());
}

Settings identity_of(const TrainOptions& options, const Workload& workload) {
  const bool keeps = !options.checkpoint.empty() || !options.save.empty();
  if (!keeps && options.resume.empty() && options.ranks == 1) return {};
  Settings identity{{"--model", describe_model(options)}};
  if (options.only_inference && options.ranks == 1) return identity;
  if (!workload.dataset) {
    identity["--data"] = "the random batch";
    return identity;
  }
  const DataFingerprint fingerprint = workload.dataset->fingerprint();
  identity["--data"] = describe_data(*workload.dataset, fingerprint.contents);
  // Another machine's copy has times of its own.
  if (fingerprint.file_times && options.rank == 0)
    identity[kFileTimes] = fingerprint.file_times->text();
  return identity;
}

Settings lengths_of(const TrainOptions& options, const RunPlan& plan, int64_t steps_per_epoch) {
  if (options.only_inference) return {};
  Settings lengths{{"the number of steps in an epoch", fmt::to_string(steps_per_epoch)}};
  if (options.schedule != Schedule::kConstant) {
    lengths["the number of steps in the schedule"] = fmt::to_string(*plan.end_step);
  }
  return lengths;
}

Settings execution_of(const TrainOptions& options) {
  const CompileOptions& compile = options.compile;
  return {
      {"--eager", yes_no(compile.eager)},
      {"--opt-level", fmt::to_string(compile.opt_level)},
      {"--conv-fastrun", yes_no(compile.fast_run)},
      {"--deterministic", yes_no(compile.deterministic)},
      {"--workspace-limit",
       compile.workspace_limit ? fmt::to_string(*compile.workspace_limit) : "unset"},
      {"--tf32", yes_no(uses_tf32(options))},
      {"--split", options.split ? format_as(*options.split) : "unset"},
      {"--algorithm", fmt::format("{}", describe_pins(options))},
      {"--memory", method_names(compile.memory)},
      {"--memory-budget", compile.memory.budget ? fmt::to_string(*compile.memory.budget) : "unset"},
      {"--cabits", fmt::to_string(compile.memory.mean_bits)},
      {"--ibits", fmt::to_string(compile.memory.most_bits)},
      {"--calg", std::string(kAllocationNames.at(static_cast<size_t>(compile.memory.allocation)))},
      {"--threads", fmt::to_string(cpu_threads())},
      {"--device", options.device.name()},
      {"the hardware", options.device.backend().hardware()}};
}

Settings shared_settings_of(const TrainOptions& options, const Workload& workload,
                            const RunPlan& plan, const Progress& progress,
                            const Settings& identity) {
  TrainOptions as_if_training = options;
  as_if_training.only_inference = false;
  Settings settings = recipe_of(as_if_training, workload);
  settings.merge(execution_of(options));
  settings.insert(identity.begin(), identity.end());
  for (const char* own : {"--threads", "--device", "the hardware", "--memory-budget", kFileTimes})
    settings.erase(own);
  const auto or_unset = [](const std::optional<int64_t>& count) {
    return count ? fmt::to_string(*count) : "unset";
  };
  const bool has_validation = workload.dataset && workload.dataset->validation;
  settings.insert({{"--mode", std::string(mode_name(options.compile))},
                   {"--only-inference", yes_no(options.only_inference)},
                   {"--no-val", yes_no(!options.validate)},
                   {"--warm-up-iter", fmt::to_string(plan.warm_up_steps)},
                   {"--run-iter", or_unset(options.timed_steps)},
                   {"--epochs", or_unset(options.epochs)},
                   {"--benchmark-iters", or_unset(options.max_epoch_steps)},
                   {"the number of validation images",
                    fmt::to_string(has_validation ? workload.dataset->validation->size() : 0)},
                   {"the step to resume from", fmt::to_string(progress.step)},
                   {"the kind of device", std::string(target_of(options.device).noun)},
                   {"Tandem's version", std::string(version())}});
  return settings;
}

void require_same_recipe(const std::filesystem::path& checkpoint, const Settings& before,
                         const Settings& now) {
  const std::string changes = describe_changes(before, now);
  if (changes.empty()) return;
  fail(
      "cannot resume {}: {}. Repeat the first run's flags, or give the file to --weights to start "
      "a new run",
      checkpoint.string(), changes);
}

RunRecord open_record(const TrainOptions& options, const Workload& workload,
                      const Settings& identity) {
  RunRecord record;
  Settings recipe = recipe_of(options, workload);
  recipe.insert(identity.begin(), identity.end());
  if (options.only_inference) {
    recipe.erase("--data");
    recipe.erase(kFileTimes);
  }
  Settings execution = execution_of(options);
  if (workload.resumed) {
    record = *workload.resumed;
    if (record.version == 1) upgrade_recipe(record.recipe, options, workload);
    require_same_recipe(options.resume, record.recipe, recipe);
    const std::string changes = describe_changes(record.execution, execution);
    if (options.only_inference) {
      record.progress = {};
    } else if (!changes.empty()) {
      notice("the resumed run will round differently from the first: {}", changes);
    }
  }
  record.recipe.merge(recipe);
  record.execution = std::move(execution);
  return record;
}

}  // namespace tandem
