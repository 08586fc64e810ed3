// The flags that choose the loss.
#pragma once

#include "integration/data/dataset.h"
#include "integration/io/flag_table.h"

namespace tandem {

enum class LossKind : uint8_t { kCrossEntropy, kBce, kMse, kL1, kOutput };
std::string_view format_as(LossKind kind);

struct LossFlags {
  LossKind kind() const { return given.value_or(LossKind::kCrossEntropy); }
  LabelKind labels() const;
  // Throws InputError for a flag that the loss has no use for.
  void check() const;

  std::optional<LossKind> given;
  // The name of the output to score, if that is given.
  std::string output;
  std::optional<int> class_axis;
  float label_smoothing = 0;
};

void add_loss_flags(const FlagGroup& flags, LossFlags& loss);

}  // namespace tandem
