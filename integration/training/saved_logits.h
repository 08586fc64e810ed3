#pragma once

#include "integration/distributed/team.h"
#include "integration/io/safetensors.h"

namespace tandem {

// What --save-logits writes: a row for each sample of a pass, from all the ranks.
class SavedLogits {
 public:
  // Every rank calls it with its own batch, whose first rows are real.
  void add(Team& team, const Tensor& logits, const Tensor& labels, int64_t real_rows);
  void clear() { *this = {}; }
  void write(const std::filesystem::path& path, const Metadata& metadata) &&;

 private:
  // Of all the rows so far.
  Shape logits_shape_;
  Shape labels_shape_;
  bool are_classes_ = true;
  std::vector<float> logits_;
  std::vector<double> labels_;
};

}  // namespace tandem
