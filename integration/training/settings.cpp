#include "integration/training/settings.h"

#include <fmt/ranges.h>

#include "integration/importers/onnx_file.h"
#include "integration/training/checkpoint_v1.h"
#include "integration/training/flags.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/session.h"
#include "tandem/session.h"

namespace tandem {
namespace {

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

// As checkpoints store it.
std::string as_setting(const FlagValue& value) {
  return std::visit(
      []<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return "unset";
        } else if constexpr (std::is_same_v<T, bool>) {
          return held ? "yes" : "no";
        } else {
          return fmt::format("{}", held);
        }
      },
      value);
}

Settings settings_of(const TrainOptions& options, std::initializer_list<Bearing> kinds) {
  Settings settings;
  for (const Flag& flag : flags_that_bear(options)) {
    if (std::ranges::count(kinds, flag.bearing) > 0)
      settings[flag.info.name()] = as_setting(flag.value);
  }
  return settings;
}

Settings recipe_of(TrainOptions options, const Workload& workload) {
  options.classes = workload.classes > 0 ? std::optional(workload.classes) : std::nullopt;
  options.shuffle = workload.shuffles;
  Settings recipe = settings_of(options, {Bearing::kRecipe});
  recipe[image_size_of(workload.inputs) ? "--image-size" : "a sample"] =
      describe_sample(workload.inputs);
  recipe["the unit of the run"] = options.counts_epochs() ? "--epochs" : "--run-iter";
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
  if (options.update.schedule != Schedule::kConstant) {
    lengths["the number of steps in the schedule"] = fmt::to_string(*plan.end_step);
  }
  return lengths;
}

Settings execution_of(const TrainOptions& options) {
  Settings execution = settings_of(options, {Bearing::kRounding, Bearing::kOwnRounding});
  execution["the hardware"] = options.device.backend().hardware();
  return execution;
}

Settings shared_settings_of(TrainOptions options, const Workload& workload, const RunPlan& plan,
                            const Progress& progress, const Settings& identity) {
  options.warm_up_steps = plan.warm_up_steps;
  Settings settings = recipe_of(options, workload);
  settings.merge(settings_of(options, {Bearing::kRanks, Bearing::kRounding}));
  settings.insert(identity.begin(), identity.end());
  settings.erase(kFileTimes);
  const bool has_validation = workload.dataset && workload.dataset->validation;
  settings.insert({{"the number of validation images",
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
  // For inference, only the model matters.
  std::erase_if(recipe, [&](const auto& entry) {
    return options.only_inference && entry.first != "--model" && entry.first != "--num-classes";
  });
  Settings execution = execution_of(options);
  if (workload.resumed) {
    record = *workload.resumed;
    if (record.version == 1) upgrade_recipe(record.recipe, options, workload);
    // A flag that is newer than the checkpoint had its default then.
    record.recipe.merge(settings_of({}, {Bearing::kRecipe}));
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
