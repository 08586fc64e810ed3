#include "integration/tools/json_results.h"

#include "integration/tools/output.h"

namespace tandem {
namespace {

Json encode(const Trial& trial, int64_t flops) {
  const bool ran = trial.runs > 0;
  return {{"algorithm", trial.algorithm},
          {"seconds", ran ? Json(trial.seconds) : Json()},
          {"gflops", ran ? Json(1e-9 * static_cast<double>(flops) / trial.seconds) : Json()},
          {"unfused_seconds", trial.unfused_seconds},
          {"runs", trial.runs},
          {"workspace_bytes", trial.workspace_bytes},
          {"deterministic", trial.deterministic},
          {"error", ran ? Json(trial.error) : Json()},
          {"rejection", trial.rejection.empty() ? Json() : Json(trial.rejection)}};
}

Json encode(const TuningRecord& record) {
  Json candidates = Json::array();
  for (const Trial& trial : record.trials) candidates.push_back(encode(trial, record.flops));
  return {{"layer", record.layer},           {"op", record.op},
          {"problem", record.problem},       {"flops", record.flops},
          {"from_cache", record.from_cache}, {"chosen", record.trials.at(record.chosen).algorithm},
          {"candidates", candidates}};
}

Json encode(const std::optional<Difference>& difference) {
  if (!difference) return {};
  return {{"layer", difference->layer},
          {"op", difference->op},
          {"phase", format_as(difference->phase)},
          {"shape", difference->shape},
          {"difference", difference->size},
          {"tolerance", difference->tolerance}};
}

Json encode_all(const auto& items) {
  Json array = Json::array();
  for (const auto& item : items) array.push_back(encode(item));
  return array;
}

}  // namespace

void give_as_json(const std::vector<TuningRecord>& records) {
  give_versioned({{"convolutions", encode_all(records)}});
}

void give_as_json(const std::vector<std::string>& modes, const StepComparison& comparison) {
  give_versioned({{"modes", modes},
                  {"alike", !comparison.first_mismatch},
                  {"values_compared", comparison.values_compared},
                  {"changes_compared", comparison.changes_compared},
                  {"first_mismatch", encode(comparison.first_mismatch)},
                  {"largest_forward", encode(comparison.largest_forward)},
                  {"largest_backward", encode(comparison.largest_backward)}});
}

}  // namespace tandem
