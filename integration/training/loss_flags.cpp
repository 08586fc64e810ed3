#include "integration/training/loss_flags.h"

#include <algorithm>

namespace tandem {
namespace {

const std::vector<std::string_view> kLossNames{"cross-entropy", "bce", "mse", "l1", "output"};

}  // namespace

std::string_view format_as(LossKind kind) { return kLossNames.at(static_cast<size_t>(kind)); }

LabelKind LossFlags::labels() const {
  if (kind() == LossKind::kCrossEntropy) return LabelKind::kClasses;
  if (kind() == LossKind::kBce) return LabelKind::kProbabilities;
  return kind() == LossKind::kOutput ? LabelKind::kNone : LabelKind::kNumbers;
}

void LossFlags::check() const {
  if (kind() != LossKind::kCrossEntropy && (class_axis || label_smoothing > 0))
    fail("--class-axis and --label-smoothing are for cross-entropy, and the loss is {}", kind());
}

void add_loss_flags(const FlagGroup& flags, LossFlags& loss) {
  const auto set = [&](const std::string& text) {
    const size_t mark = text.find(':');
    std::string name = text.substr(0, mark);
    std::ranges::replace(name, '_', '-');
    loss.given = static_cast<LossKind>(parse_choice(name, kLossNames));
    loss.output = mark != std::string::npos ? text.substr(mark + 1) : "";
  };
  flags
      .text(
          "--loss", "KIND[:OUTPUT]",
          "cross-entropy, bce, mse, l1, or output for one that the model computes (cross-entropy)",
          set)
      .bears_on(Bearing::kRecipe,
                fmt::format("{}{}{}", loss.kind(), loss.output.empty() ? "" : ":", loss.output));
  flags
      .integer("--class-axis", "The output's axis of classes (the one that the labels lack)",
               &loss.class_axis, -TensorType::kMaxRank, TensorType::kMaxRank)
      .bears_on(Bearing::kRecipe);
  flags.number("--label-smoothing", "Of the training loss (0)", &loss.label_smoothing, 1)
      .bears_on(Bearing::kRecipe);
}

}  // namespace tandem
