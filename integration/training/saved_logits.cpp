#include "integration/training/saved_logits.h"

#include "integration/importers/array.h"
#include "runtime/types.h"

namespace tandem {

void SavedLogits::add(Team& team, const Tensor& logits, const Tensor& labels, int64_t real_rows) {
  const int64_t rows_before = logits_shape_.empty() ? 0 : logits_shape_[0];
  logits_shape_ = logits.shape();
  labels_shape_ = labels.shape();
  logits_shape_[0] = rows_before;
  are_classes_ = !is_float(labels.dtype());
  // The count of real rows, the logits, and then the labels.
  std::vector<double> own{static_cast<double>(real_rows)};
  for (const float value : logits.values()) own.push_back(value);
  const imported::Array given = imported::Array::of(labels);
  for (int64_t i = 0; i < given.size(); ++i) own.push_back(given.at(i).as<double>());
  for (const std::vector<double>& part : team.gather(own)) {
    const auto rows = static_cast<int64_t>(part[0]);
    const auto real_part = [&](const Tensor& tensor) {
      return tensor.type().elements() / tensor.dim(0) * rows;
    };
    logits_.insert(logits_.end(), part.begin() + 1, part.begin() + 1 + real_part(logits));
    labels_.insert(labels_.end(), part.end() - given.size(),
                   part.end() - given.size() + real_part(labels));
    logits_shape_[0] += rows;
  }
  labels_shape_[0] = logits_shape_[0];
}

void SavedLogits::write(const std::filesystem::path& path, const Metadata& metadata) && {
  SafetensorsWriter file;
  file.add_floats("logits", logits_shape_, [this] { return std::move(logits_); });
  if (are_classes_) {
    file.add_integers("labels", labels_shape_, {labels_.begin(), labels_.end()});
  } else {
    file.add_floats("labels", labels_shape_,
                    [this] { return std::vector<float>(labels_.begin(), labels_.end()); });
  }
  file.write(path, metadata);
}

}  // namespace tandem
