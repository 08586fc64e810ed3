// What `--json` prints for `tune` and `verify`. docs/formats.md describes it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "integration/verify/step_comparison.h"
#include "ops/tuning/tuning.h"

namespace tandem {

void give_as_json(const std::vector<TuningRecord>& records);
void give_as_json(const std::vector<std::string>& modes, const StepComparison& comparison);

}  // namespace tandem
