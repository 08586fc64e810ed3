// A batch is a list of named, typed tensors, each with a row for every sample.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "integration/data/image.h"
#include "tandem/types.h"

namespace tandem {

struct Field {
  TensorType for_rows(int64_t rows) const;

  std::string name;
  // Of a batch of one sample.
  TensorType type;
};
using Fields = std::vector<Field>;

// Images are [N, C, H, W], with the channels last in memory.
Field image_field(ImageSize size, int64_t channels = 3, DType dtype = DType::kF32,
                  std::string name = "images");
// Empty unless the fields are one batch of images.
std::optional<ImageSize> image_size_of(const Fields& fields);

inline bool are_images(const Fields& fields) { return image_size_of(fields).has_value(); }

int64_t bytes_in_row(const Fields& fields);
// Such as "224x224" for images, and otherwise "ids i64[128], mask bool[128]".
std::string describe_sample(const Fields& fields);

}  // namespace tandem
