// The flags that say how gradients become updates.
#pragma once

#include <memory>

#include "integration/io/flag_table.h"
#include "tandem/optimizer.h"

namespace tandem {

struct UpdateFlags {
  enum class Rule : uint8_t { kSgd, kAdamW };

  // With the rule's default for what is not given.
  float base_rate() const;
  float rate_at(int64_t step, int64_t total_steps) const {
    return scheduled_rate(schedule, base_rate(), step, total_steps, warm_up_steps);
  }
  // Throws InputError for a flag that the rule has no use for.
  void check() const;
  std::unique_ptr<Optimizer> optimizer_for(const NamedTensors& parameters, bool scales_loss) const;

  Rule rule = Rule::kSgd;
  std::optional<float> learning_rate;
  std::optional<float> weight_decay;
  std::optional<float> momentum;
  bool nesterov = false;
  std::optional<std::array<double, 2>> betas;
  std::optional<float> epsilon;
  std::vector<std::string> no_decay;
  std::optional<float> clip_norm;
  int64_t batches_in_step = 1;
  Schedule schedule = Schedule::kConstant;
  int64_t warm_up_steps = 0;
};

void add_update_flags(const FlagGroup& flags, UpdateFlags& update);

std::string_view format_as(Schedule schedule);

}  // namespace tandem
