#include "integration/training/saved_logits.h"

#include <algorithm>

namespace tandem {

void SavedLogits::add(Team& team, int64_t most_rows, std::span<const float> logits,
                      std::span<const int64_t> labels) {
  // Each row is its label, then its logits. One that is not real has the label -1.
  const int64_t width = 1 + classes_;
  std::vector<double> own(most_rows * width, -1);
  for (int64_t row = 0; row < std::ssize(labels); ++row) {
    own[row * width] = static_cast<double>(labels[row]);
    std::copy_n(logits.begin() + row * classes_, classes_, own.begin() + row * width + 1);
  }
  for (const std::vector<double>& part : team.gather(own)) {
    for (auto row = part.begin(); row != part.end() && *row >= 0; row += width) {
      labels_.push_back(static_cast<int64_t>(*row));
      logits_.insert(logits_.end(), row + 1, row + width);
    }
  }
}

void SavedLogits::clear() {
  logits_.clear();
  labels_.clear();
}

void SavedLogits::write(const std::filesystem::path& path, const Metadata& metadata) && {
  const int64_t rows = std::ssize(labels_);
  SafetensorsWriter file;
  file.add_floats("logits", {rows, classes_}, [this] { return std::move(logits_); });
  file.add_integers("labels", {rows}, labels_);
  file.write(path, metadata);
}

}  // namespace tandem
