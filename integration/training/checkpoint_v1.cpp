#include "integration/training/checkpoint_v1.h"

#include "integration/data/folder_split.h"
#include "integration/training/settings.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

// Version 1 read only some samples, this far apart.
int64_t sampling_step(const Split& split) { return std::max<int64_t>(split.size() / 16, 1); }

void add_folder(Fingerprint& fingerprint, const Split& split) {
  for (int64_t index = 0; index < split.size(); ++index)
    fingerprint.add(
        fs::path(split.label_source(index)).lexically_relative(split.source()).string());
  for (int64_t index = 0; index < split.size(); index += sampling_step(split))
    add_image_file(fingerprint, split.label_source(index));
}

void add_tensors(Fingerprint& fingerprint, const Split& split, const Fields& inputs) {
  const SafetensorsReader file(split.source());
  const bool has_images = image_size_of(inputs) && file.contains("images");
  if (has_images) fingerprint.add(file.at("images").shape);
  fingerprint.add(file.at("labels").bytes);
  for (int64_t index = 0; index < split.size(); index += sampling_step(split)) {
    for (const Field& input : inputs) {
      const std::string_view all = file.at(has_images ? "images" : input.name).bytes;
      const size_t bytes = all.size() / split.size();
      fingerprint.add(all.substr(index * bytes, bytes));
    }
  }
}

std::string describe_data_as_version_1(const Workload& workload) {
  Dataset data = *workload.dataset;
  Fingerprint fingerprint;
  if (data.format == "safetensors") {
    add_tensors(fingerprint, *data.train, workload.inputs);
  } else if (data.format == "image folders") {
    if (data.validates_on_test) data.validation.reset();
    add_folder(fingerprint, *data.train);
    if (data.validation) add_folder(fingerprint, *data.validation);
  } else {
    fingerprint = data.fingerprint().contents;
  }
  return describe_data(data, fingerprint);
}

}  // namespace

bool shuffled_in_version_1(const std::optional<Dataset>& dataset) {
  return !dataset || dataset->format != "safetensors";
}

void upgrade_recipe(Settings& recipe, const TrainOptions& options, const Workload& workload) {
  Settings now{{"--model", fs::path(options.model).filename().string()}};
  if (workload.dataset && !options.only_inference)
    now["--data"] = describe_data_as_version_1(workload);
  require_same_recipe(options.resume, recipe, now);
  for (const auto& [name, value] : now) recipe.erase(name);
  if (!image_size_of(workload.inputs)) recipe.erase("--image-size");
  recipe["--shuffle"] = shuffled_in_version_1(workload.dataset) ? "yes" : "no";
}

}  // namespace tandem
