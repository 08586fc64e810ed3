#include "integration/training/update_flags.h"

#include <fmt/ranges.h>

namespace tandem {
namespace {

const std::vector<std::string_view> kRuleNames{"sgd", "adamw"};
const std::vector<std::string_view> kScheduleNames{"constant", "cosine", "step"};
constexpr int64_t kMostBatchesInStep = 1 << 16;

SgdOptions sgd_of(const UpdateFlags& flags) {
  return {.learning_rate = flags.learning_rate.value_or(0.01F),
          .momentum = flags.momentum.value_or(0.9F),
          .weight_decay = flags.weight_decay.value_or(1e-4F),
          .nesterov = flags.nesterov};
}

AdamWOptions adamw_of(const UpdateFlags& flags) {
  const AdamWOptions usual;
  return {flags.learning_rate.value_or(usual.learning_rate), flags.betas.value_or(usual.betas),
          flags.epsilon.value_or(usual.epsilon), flags.weight_decay.value_or(usual.weight_decay)};
}

std::array<double, 2> parse_betas(std::string_view text) {
  const std::vector<std::string_view> items = split_list(text);
  if (items.size() != 2) fail("expected two numbers, such as 0.9,0.999, not {:?}", text);
  const std::array betas{parse_number(items[0], 0, 1), parse_number(items[1], 0, 1)};
  if (betas[0] == 1 || betas[1] == 1) fail("each must be below 1");
  return betas;
}

}  // namespace

std::string_view format_as(Schedule schedule) {
  return kScheduleNames.at(static_cast<size_t>(schedule));
}

float UpdateFlags::base_rate() const {
  return rule == Rule::kSgd ? sgd_of(*this).learning_rate : adamw_of(*this).learning_rate;
}

void UpdateFlags::check() const {
  if (rule == Rule::kSgd && (betas || epsilon))
    fail("--betas and --eps are AdamW's: give --optimizer adamw, or leave them out");
  if (rule != Rule::kSgd && (momentum || nesterov))
    fail("--momentum and --nesterov are SGD's: AdamW takes --betas");
  if (nesterov && momentum == 0) fail("--nesterov needs a --momentum above 0");
  if (clip_norm == 0) fail("--clip-norm 0 would leave no gradient: for no clipping, leave it out");
}

std::unique_ptr<Optimizer> UpdateFlags::optimizer_for(const NamedTensors& parameters,
                                                      bool scales_loss) const {
  const StepOptions around{scales_loss, no_decay, clip_norm, batches_in_step > 1};
  if (rule == Rule::kSgd) return std::make_unique<Sgd>(parameters, sgd_of(*this), around);
  return std::make_unique<AdamW>(parameters, adamw_of(*this), around);
}

void add_update_flags(const FlagGroup& flags, UpdateFlags& update) {
  constexpr Bearing kLearnt = Bearing::kRecipe;
  const bool is_sgd = update.rule == UpdateFlags::Rule::kSgd;
  const SgdOptions sgd = sgd_of(update);
  const AdamWOptions adamw = adamw_of(update);
  const auto only_if = [](bool applies, const auto& value) {
    return applies ? flag_value(value) : FlagValue();
  };
  flags
      .text("--optimizer", "NAME", "sgd or adamw (sgd)",
            [&](const std::string& name) {
              update.rule = static_cast<UpdateFlags::Rule>(parse_choice(name, kRuleNames));
            })
      .bears_on(kLearnt, kRuleNames.at(static_cast<size_t>(update.rule)));
  flags.number("--lr", "Learning rate (0.01; for AdamW 1e-3)", &update.learning_rate)
      .bears_on(kLearnt, update.base_rate());
  flags.number("--momentum", "SGD's momentum (0.9)", &update.momentum, 1)
      .bears_on(kLearnt, only_if(is_sgd, sgd.momentum));
  flags.boolean("--nesterov", "Nesterov's form of it (no)", &update.nesterov).bears_on(kLearnt);
  flags
      .text("--betas", "X,X", "How much of its two averages AdamW keeps (0.9,0.999)",
            [&](const std::string& text) { update.betas = parse_betas(text); })
      .bears_on(kLearnt, only_if(!is_sgd, fmt::to_string(fmt::join(adamw.betas, ","))));
  flags.number("--eps", "What AdamW adds to its divisor (1e-8)", &update.epsilon)
      .bears_on(kLearnt, only_if(!is_sgd, adamw.epsilon));
  flags
      .number("--weight-decay", "Over all that is learned (1e-4; for AdamW 0.01)",
              &update.weight_decay)
      .bears_on(kLearnt, is_sgd ? sgd.weight_decay : adamw.weight_decay);
  flags
      .repeated("--no-decay", "PATTERN", "But not over the tensors that match, such as '*.bias'",
                [&](const std::string& pattern) { update.no_decay.push_back(pattern); })
      .bears_on(kLearnt, update.no_decay);
  flags
      .number("--clip-norm", "Scale the gradients down to this total norm (none)",
              &update.clip_norm)
      .bears_on(kLearnt);
  flags
      .integer("--accumulate", "Batches whose mean gradient makes one step (1)",
               &update.batches_in_step, 1, kMostBatchesInStep)
      .bears_on(kLearnt);
  flags
      .text("--lr-schedule", "NAME", "constant, cosine or step (constant)",
            [&](const std::string& name) {
              update.schedule = static_cast<Schedule>(parse_choice(name, kScheduleNames));
            })
      .bears_on(kLearnt, format_as(update.schedule));
  flags
      .integer("--lr-warm-up", "Steps over which the rate rises to the schedule's (0)",
               &update.warm_up_steps, 0)
      .bears_on(kLearnt);
}

}  // namespace tandem
