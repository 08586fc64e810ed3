#pragma once

#include "profiler/charts/chart.h"
#include "profiler/cost_model/model.h"

namespace tandem::profiler {

// For each setting: step time, memory and throughput.
std::vector<ChartRow> charts_of(const CostModel& model);
// Whether the method pays. Empty for a baseline, or where the fits cannot tell.
std::string verdict_of(const MethodModel& method);

std::string format_cost_model_json(const CostModel& model);
std::string format_cost_model_page(const CostModel& model);

}  // namespace tandem::profiler
