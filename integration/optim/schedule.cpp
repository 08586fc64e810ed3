#include <cmath>
#include <numbers>

#include "runtime/error.h"
#include "tandem/optimizer.h"

namespace tandem {

float scheduled_rate(Schedule schedule, float base_rate, int64_t step, int64_t total_steps,
                     int64_t warm_up_steps) {
  if (step < 0 || (schedule != Schedule::kConstant && step >= total_steps))
    fail("scheduled_rate: step {} is not one of {}, which count from 0", step, total_steps);
  const auto share = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  double factor = step < warm_up_steps ? share(step + 1, warm_up_steps) : 1;
  if (schedule == Schedule::kCosine)
    factor *= (1 + std::cos(std::numbers::pi * share(step, total_steps))) / 2;
  if (schedule == Schedule::kStep) factor *= std::pow(0.1, 3 * step / total_steps);
  return static_cast<float>(base_rate * factor);
}

}  // namespace tandem
