#include "integration/training/report.h"

#include <nlohmann/json.hpp>

#include <array>

#include "integration/training/flags.h"
#include "runtime/backend.h"
#include "runtime/device_names.h"
#include "runtime/error.h"
#include "runtime/host.h"
#include "tandem/session.h"

namespace tandem {
namespace {

// It writes a NaN or an infinity as null.
using Json = nlohmann::ordered_json;

constexpr int kVersion = 1;
constexpr std::array kStatuses{"ok", "interrupted", "diverged"};

Json as_json(const FlagValue& value) {
  return std::visit(
      []<class T>(const T& held) -> Json {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, float>) {
          // 0.01F would otherwise be written as 0.009999999776482582.
          return Json::parse(fmt::to_string(held)).template get<double>();
        } else {
          return held;
        }
      },
      value);
}

Json metrics_of(const TrainOptions& options, const RunResult& result) {
  const LossKind loss = result.objective.kind;
  Json metrics = Json::object();
  for (const auto& [training, validation] : result.progress.epochs) {
    if (training.images > 0) {
      metrics["train.total_ips"].push_back(training.images_per_second());
      metrics["train.loss"].push_back(training.loss());
    }
    if (validation.images > 0) {
      metrics["val.total_ips"].push_back(validation.images_per_second());
      metrics["val.loss"].push_back(validation.loss());
      metrics["val.images"].push_back(validation.images);
      metrics["val.labels"].push_back(validation.targets);
    }
    if (validation.images == 0 || !options.accuracy) continue;
    if (loss == LossKind::kBce) metrics["val.accuracy"].push_back(validation.top1());
    if (loss == LossKind::kCrossEntropy) {
      metrics["val.top1"].push_back(validation.top1());
      metrics["val.top5"].push_back(validation.top5());
    }
  }
  return metrics;
}

Json config_of(TrainOptions options, const RunResult& result) {
  options.classes = result.classes > 0 ? std::optional(result.classes) : std::nullopt;
  options.shuffle = result.shuffles;
  options.warm_up_steps = result.warm_up_steps;
  Json config;
  for (const Flag& flag : flags_that_bear(options)) {
    std::string key = flag.info.name().substr(2);
    std::ranges::replace(key, '-', '_');
    config[key] = as_json(flag.value);
  }
  const std::optional<ImageSize> size = image_size_of(result.inputs);
  config["image_size"] = size ? Json{size->height, size->width} : Json();
  if (result.objective.is_stand_in) config["loss"] = "stand-in";
  config["sample"] = describe_sample(result.inputs);
  return config;
}

Json encode(const std::optional<LossScaling>& scaling) {
  if (!scaling) return {};
  return {{"scale", scaling->scale}, {"skipped_steps", scaling->skipped_steps}};
}

Json communication_of(const RunResult& result) {
  if (result.collectives.empty()) return {};
  const RankWaits waits = summarize_waits(result.steps);
  return {{"library", result.collectives},
          {"exposed_s", waits.exposed_seconds},
          {"slow_rank_wait_s", waits.for_slower_seconds}};
}

Json column_of(const std::vector<TimedStep>& steps, auto field) {
  Json column = Json::array();
  for (const TimedStep& step : steps) column.push_back(step.*field);
  return column;
}

std::string sample_of(const Json& config) {
  const Json& size = config.at("image_size");
  if (size.is_null()) return config.at("sample");
  return fmt::format("{}x{}", size.at(0).get<int64_t>(), size.at(1).get<int64_t>());
}

RunTraits work_of(const Json& report, int64_t batch) {
  const Json& config = report.at("config");
  const bool infers = config.at("only_inference");
  // A model's .tdm file does the work of its ONNX file, wherever either lies.
  RunTraits work{{"the model", std::filesystem::path(report.at("model").get<std::string>()).stem()},
                 {"the task", infers                           ? "inference"
                              : config.value("run_step", true) ? "training"
                                                               : "training with no update"},
                 {"the batch", std::to_string(batch)},
                 {"the sample", sample_of(config)},
                 {"the number of classes", config.at("num_classes").dump()},
                 {"the loss", config.value("loss", "cross-entropy")}};
  if (!infers) work["the optimiser"] = config.value("optimizer", "sgd");
  if (!infers && report.contains("tensors"))
    work["the number of learned tensors"] = std::to_string(report["tensors"].at("learned").size());
  return work;
}

RunTraits conditions_of(const Json& report) {
  const Json& config = report.at("config");
  const Json data = config.value("data", Json());
  return {{"the machine", report.at("machine").at("hardware")},
          {"the number of threads", config.at("threads").dump()},
          {"the number of ranks", report.at("ngpus").dump()},
          {"the precision",
           config.value("tf32", false) ? "tf32" : config.at("dtype").get<std::string>()},
          {"the data", data.is_null() ? "one random batch" : data.get<std::string>()}};
}

ReportSummary summary_of(const Json& report) {
  std::vector<TimedStep> steps;
  for (const Json& seconds : report.at("step_s")) {
    steps.push_back({.images = report.at("step_images").at(steps.size()), .seconds = seconds});
  }
  const std::optional<StepTimes> times = summarize_steps(steps);
  if (!times) fail("the report holds no timed step");
  const Json& config = report.at("config");
  std::vector<double> full_steps;
  for (const TimedStep& step : steps) {
    if (step.seconds <= 0 || step.images < 0 || times->images == 0)
      fail("the report has a step that took no time, or no images");
    if (step.images == times->images) full_steps.push_back(step.seconds);
  }
  const auto by_epoch = [&](const char* key) {
    return report.at("metrics").value(key, std::vector<double>());
  };
  const int ranks = report.at("ngpus");
  return {.mode = config.at("mode"),
          .work = work_of(report, times->images),
          .conditions = conditions_of(report),
          .has_images = !config.at("image_size").is_null(),
          .threads = config.at("threads"),
          .is_on_gpu = !names_host(config.at("device")),
          .is_oversubscribed = report.value("oversubscribed", false),
          .step_seconds = std::move(full_steps),
          .training_ips = by_epoch("train.total_ips"),
          .inference_ips = by_epoch("val.total_ips"),
          .saved_activation_bytes = report.at("memory").at("saved_activation_bytes"),
          .workload =
              fmt::format("{} {}, batch {}{}, {}, {}{}, {}", report.at("model").get<std::string>(),
                          config.at("only_inference").get<bool>() ? "inference" : "training",
                          times->images, ranks > 1 ? fmt::format(" over {} ranks", ranks) : "",
                          sample_of(config), config.at("dtype").get<std::string>(),
                          config.value("tf32", false) ? " with TF32" : "",
                          !names_host(config.at("device"))
                              ? report.at("machine").at("hardware").get<std::string>()
                              : fmt::format("{} threads", config.at("threads").get<int>())),
          .steps = *times,
          .kernels = report.at("kernels_per_step"),
          .peak_tensor_bytes = report.at("memory").at("peak_bytes"),
          .peak_resident_bytes = report.at("memory").at("peak_rss_bytes"),
          .startup_seconds = report.at("startup_s").at("total"),
          .cache_state = report.at("caches")};
}

}  // namespace

std::string format_report(const TrainOptions& options, const RunResult& result,
                          const std::vector<std::string>& command) {
  const std::optional<StepTimes> times = summarize_steps(result.steps);
  const Compilation& compilation = result.compilation;
  const Json report{
      {"format_version", kVersion},
      {"status", kStatuses.at(static_cast<size_t>(result.outcome))},
      {"model", options.model},
      {"ngpus", options.ranks},
      {"total_duration", result.total_seconds},
      {"cmd", command},
      {"metrics", metrics_of(options, result)},
      {"config", config_of(options, result)},
      {"machine",
       {{"hardware", options.device.backend().hardware()},
        {"cpu_quota", cpu_quota()},
        {"tandem", version()}}},
      {"ips", times ? Json(times->images_per_second()) : Json()},
      {"steps_trained", result.progress.step},
      {"step_s", column_of(result.steps, &TimedStep::seconds)},
      {"step_images", column_of(result.steps, &TimedStep::images)},
      {"loss", column_of(result.steps, &TimedStep::loss)},
      {"data_wait_s", wait_seconds(result.steps)},
      {"communication", communication_of(result)},
      {"oversubscribed", result.is_oversubscribed},
      {"scored_split", result.scored_split.empty() ? Json() : Json(result.scored_split)},
      {"skipped_images", result.skipped_images},
      {"tensors", Json::object({{"learned", result.learned}, {"fixed", result.fixed}})},
      {"checkpoint", result.checkpoint ? Json(result.checkpoint->path.string()) : Json()},
      {"loss_scaling", encode(result.loss_scaling)},
      {"kernels_per_step", result.stats.kernels},
      {"compiles", compilation.compiles},
      {"caches", compilation.cache_state},
      {"startup_s",
       {{"trace", compilation.trace_seconds},
        {"plan", compilation.plan_seconds},
        {"tune", compilation.tune_seconds},
        {"jit", compilation.jit_seconds},
        {"kernels", compilation.kernel_seconds},
        {"total", result.startup_seconds}}},
      {"memory",
       {{"planned_bytes", result.stats.planned_bytes},
        {"peak_bytes", result.peak_tensor_bytes},
        {"saved_activation_bytes", result.stats.saved_activation_bytes},
        {"arena_bytes", result.stats.arena_bytes},
        {"arena_lower_bound_bytes", result.stats.arena_lower_bound},
        {"recomputed_flops", result.stats.savings.recomputed_flops},
        {"quantized_values", result.stats.savings.quantized_values},
        {"swapped_bytes", result.stats.savings.swapped_bytes},
        {"peak_reserved_bytes", result.peak_reserved_bytes},
        {"peak_rss_bytes", result.peak_resident_bytes}}}};
  // A path need not be UTF-8.
  return report.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

ReportSummary read_report(std::string_view report) {
  try {
    const Json json = Json::parse(report);
    if (const int version = json.at("format_version"); version != kVersion) {
      fail("the report is of version {}, and this Tandem reads version {}", version, kVersion);
    }
    if (const std::string status = json.at("status"); status != kStatuses[0]) {
      fail("the report is of a run that did not finish: its status is {:?}", status);
    }
    return summary_of(json);
  } catch (const Json::exception& error) {
    fail("the report is damaged: {}", error.what());
  }
}

std::vector<std::string> describe_differences(const RunTraits& first, const RunTraits& second) {
  std::vector<std::string> differences;
  for (const auto& [name, value] : first) {
    if (const auto other = second.find(name); other != second.end() && other->second != value)
      differences.push_back(fmt::format("{} differs: {} against {}", name, value, other->second));
  }
  return differences;
}

}  // namespace tandem
