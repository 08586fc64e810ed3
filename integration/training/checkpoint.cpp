#include "integration/training/checkpoint.h"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <limits>

#include "runtime/error.h"

namespace tandem {
namespace {

using Json = nlohmann::json;

constexpr const char* kVersionKey = "format_version";
constexpr const char* kRecordKey = "tandem_run";
constexpr const char* kChecksumKey = "tandem_checksum";

// Under their names in the file.
NamedTensors state_of(const Optimizer& optimizer) {
  NamedTensors state = optimizer.state();
  for (NamedTensor& entry : state) entry.name.insert(0, kOptimizerPrefix);
  return state;
}

Json encode(const PassTotals& pass) {
  return {{"images", pass.images},
          {"targets", pass.targets},
          {"loss_sum", pass.loss_sum},
          {"top1_hits", pass.top1_hits},
          {"top5_hits", pass.top5_hits},
          {"timed_images", pass.timed_images},
          {"timed_seconds", pass.timed_seconds}};
}

Json encode(const Progress& progress) {
  Json epochs = Json::array();
  for (const EpochTotals& epoch : progress.epochs) {
    epochs.push_back(
        {{"training", encode(epoch.training)}, {"validation", encode(epoch.validation)}});
  }
  return {{"step", progress.step},
          {"first_step", progress.first_step},
          {"end_step", progress.end_step ? Json(*progress.end_step) : Json()},
          {"epochs", epochs},
          {"unfinished", encode(progress.unfinished)}};
}

int64_t count_at(const Json& json, const char* key) {
  constexpr uint64_t kLimit = uint64_t{1} << 60;
  const Json& value = json.at(key);
  if (!value.is_number_unsigned() || value.get<uint64_t>() > kLimit) {
    fail("{:?} is not a count", key);
  }
  return value;
}

PassTotals decode_pass(const Json& json) {
  // JSON has no NaN, and null stands in for it.
  const Json& loss = json.at("loss_sum");
  return {
      .images = count_at(json, "images"),
      .targets = count_at(json, json.contains("targets") ? "targets" : "images"),
      .loss_sum = loss.is_null() ? std::numeric_limits<double>::quiet_NaN() : loss.get<double>(),
      .top1_hits = count_at(json, "top1_hits"),
      .top5_hits = count_at(json, "top5_hits"),
      .timed_images = count_at(json, "timed_images"),
      .timed_seconds = json.at("timed_seconds")};
}

Progress decode_progress(const Json& json) {
  Progress progress{.step = count_at(json, "step"),
                    .first_step = count_at(json, "first_step"),
                    .unfinished = decode_pass(json.at("unfinished"))};
  if (!json.at("end_step").is_null()) progress.end_step = count_at(json, "end_step");
  for (const Json& epoch : json.at("epochs")) {
    progress.epochs.push_back(
        {decode_pass(epoch.at("training")), decode_pass(epoch.at("validation"))});
  }
  return progress;
}

int version_of(const SafetensorsReader& file) {
  const std::string& stored = file.metadata().at(kVersionKey);
  for (int version = 1; version <= kCheckpointVersion; ++version) {
    if (stored == fmt::to_string(version)) return version;
  }
  fail("{} is a checkpoint of version {:?}, and this Tandem reads up to {}: use a newer one",
       file.path().string(), stored, kCheckpointVersion);
}

}  // namespace

void write_checkpoint(const std::filesystem::path& path, const RunRecord& record,
                      const ModelState& model, int64_t batches_tracked, const Optimizer* optimizer,
                      const ClassNames& class_names) {
  SafetensorsWriter file;
  add_weights(file, model, batches_tracked);
  if (model.dropout_draws.defined())
    add_tensor(file, std::string(kDropoutDraws), model.dropout_draws);
  if (optimizer != nullptr) {
    for (const auto& [name, tensor] : state_of(*optimizer)) add_tensor(file, name, tensor);
  }
  const Json json{{"first_version", record.first_version}, {"recipe", record.recipe},
                  {"execution", record.execution},         {"progress", encode(record.progress)},
                  {"algorithms", record.algorithms},       {"quantizers", record.quantizers},
                  {"fixed", names_of(model.fixed)}};
  Metadata metadata = metadata_of(class_names);
  metadata[kVersionKey] = fmt::to_string(kCheckpointVersion);
  metadata[kRecordKey] = json.dump(-1, ' ', false, Json::error_handler_t::replace);
  metadata.emplace(kChecksumKey, file.checksum(metadata));
  file.write(path, metadata);
}

std::optional<std::string> first_not_finite(const ModelState& model, const Optimizer* optimizer) {
  for (const NamedTensors& state : {model.learned, model.statistics,
                                    optimizer != nullptr ? state_of(*optimizer) : NamedTensors()}) {
    for (const auto& [name, tensor] : state) {
      if (!is_finite(tensor)) return name;
    }
  }
  return std::nullopt;
}

bool is_checkpoint(const std::filesystem::path& path) try {
  if (std::error_code error; !std::filesystem::is_regular_file(path, error)) return false;
  const MappedFile file(path);
  return safetensors_header(file.bytes()).find(fmt::format("{:?}", kRecordKey)) !=
         std::string_view::npos;
} catch (const InputError&) {
  return false;
}

std::unique_ptr<SafetensorsReader> open_weights(const std::filesystem::path& path) {
  auto file = std::make_unique<SafetensorsReader>(path);
  Metadata covered = file->metadata();
  const auto checksum = covered.extract(kChecksumKey);
  const bool needs_checksum =
      covered.contains(kRecordKey) && covered.contains(kVersionKey) && version_of(*file) > 1;
  if (checksum ? checksum.mapped() != file->checksum(covered) : needs_checksum) {
    fail("the checkpoint {} is damaged: it does not match its checksum. Use another copy of it",
         path.string());
  }
  return file;
}

RunRecord read_run_record(const SafetensorsReader& file) {
  const Metadata& metadata = file.metadata();
  const std::string path = file.path().string();
  if (!metadata.contains(kRecordKey) || !metadata.contains(kVersionKey)) {
    fail("{} is not a checkpoint: to start a new run from weights, give them to --weights", path);
  }
  const int version = version_of(file);
  try {
    const Json json = Json::parse(metadata.at(kRecordKey));
    return {.version = version,
            .first_version = json.value("first_version", version),
            .recipe = json.at("recipe").get<Settings>(),
            .execution = json.at("execution").get<Settings>(),
            .fixed = json.value("fixed", std::vector<std::string>()),
            .progress = decode_progress(json.at("progress")),
            .algorithms = json.at("algorithms").get<AlgorithmChoices>(),
            .quantizers = json.value("quantizers", std::vector<std::string>())};
  } catch (const std::exception& error) {
    fail("the checkpoint {} is damaged ({}): --weights may still read its weights", path,
         error.what());
  }
}

std::optional<int> first_version_of(const SafetensorsReader& file) {
  if (!file.metadata().contains(kRecordKey) || !file.metadata().contains(kVersionKey))
    return std::nullopt;
  const Json json =
      Json::parse(file.metadata().at(kRecordKey), nullptr, /*allow_exceptions=*/false);
  const bool began_earlier = json.is_object() && json.value("first_version", Json()) == 1;
  return began_earlier ? 1 : version_of(file);
}

void load_optimizer(const SafetensorsReader& file, Optimizer& optimizer) {
  for (auto& [name, tensor] : state_of(optimizer)) load_tensor(file, name, tensor);
}

std::string describe_changes(const Settings& before, const Settings& now) {
  std::vector<std::string> changes;
  for (const auto& [name, value] : now) {
    const auto old = before.find(name);
    if (old != before.end() && old->second != value) {
      changes.push_back(fmt::format("{} was {} and is now {}", name, old->second, value));
    }
  }
  return fmt::to_string(fmt::join(changes, "; "));
}

}  // namespace tandem
