#pragma once

#include "integration/data/dataset.h"

namespace tandem {

// Samples that are pictures, which can be given at any size, in colour or in grey.
class ImageSplit : public Split {
 public:
  void require_shapes(const Fields& inputs) const final;
  void load(int64_t index, const Fields& inputs, Random* random,
            std::span<std::byte* const> rows) const final;

 protected:
  // Writes a normalised image as [height, width, channels].
  virtual void load_image(int64_t index, ImageSize size, Random* random,
                          std::span<float> out) const = 0;
};

}  // namespace tandem
