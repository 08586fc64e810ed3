// The JSON report of a run. docs/formats.md describes it.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "integration/training/options.h"
#include "integration/training/result.h"

namespace tandem {

std::string format_report(const TrainOptions& options, const RunResult& result,
                          const std::vector<std::string>& command);

// Each says one thing about a run, such as "the batch" and "8".
using RunTraits = std::map<std::string, std::string>;

// The figures by which runs are compared.
struct ReportSummary {
  std::string mode;
  // What a step computes, and under which conditions.
  RunTraits work;
  RunTraits conditions;
  bool has_images = true;
  int threads = 0;
  bool is_on_gpu = false;
  bool is_oversubscribed = false;
  // Of the full batches.
  std::vector<double> step_seconds;
  // For each epoch. Empty for what the run did not do.
  std::vector<double> training_ips;
  std::vector<double> inference_ips;
  int64_t saved_activation_bytes = 0;
  // Such as "resnet50, batch 8, 224x224, fp32, 2 threads".
  std::string workload;
  StepTimes steps;
  int64_t kernels = 0;
  int64_t peak_tensor_bytes = 0;
  int64_t peak_resident_bytes = 0;
  double startup_seconds = 0;
  std::string cache_state;
};

// Throws InputError unless `report` is of a run that finished, in a version that this one reads.
ReportSummary read_report(std::string_view report);

// Such as "the batch differs: 8 against 16". A trait that one run lacks is passed over.
std::vector<std::string> describe_differences(const RunTraits& first, const RunTraits& second);

}  // namespace tandem
