// Labelled images in any of the formats that `--data` takes. docs/data.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "integration/data/image.h"
#include "runtime/random.h"

namespace tandem {

// The training or the validation samples. Many threads may use it at once.
class Split {
 public:
  virtual ~Split() = default;

  // At least 1.
  virtual int64_t size() const = 0;
  virtual int64_t label(int64_t index) const = 0;
  // Names the file that holds a sample's label, and the place within it.
  virtual std::string label_source(int64_t index) const = 0;
  virtual int64_t channels() const { return 3; }
  virtual bool may_shuffle() const { return true; }
  // Throws InputError if the images cannot be given at this size.
  virtual void require_size(ImageSize /*size*/) const {}
  // Writes a normalised image as [height, width, channels], augmented unless `random` is null.
  // Throws UnreadableImage.
  virtual void load(int64_t index, ImageSize size, Random* random, std::span<float> out) const = 0;
};

struct Dataset {
  // Such as "image folders", "CIFAR-10", "IDX" or "safetensors".
  std::string format;
  int64_t classes = 0;
  // A safetensors file does not list its classes: `classes` is then its largest label plus one,
  // and a model or weights with more classes suit it too.
  bool may_have_more_classes = false;
  // Empty for image folders, whose images differ in size.
  std::optional<ImageSize> image_size;
  std::shared_ptr<const Split> train;
  // Null if the data has none.
  std::shared_ptr<const Split> validation;
  // Differs for other data, and stays the same when the data is moved or copied.
  std::string fingerprint;

  // Of the batches: 3, except that a safetensors file keeps its own.
  int64_t channels() const { return train->channels(); }
  // Throws InputError, naming its file, for the first label outside [0, count).
  void require_classes(int64_t count) const;
};

// The largest label plus one. Throws InputError for a label that cannot be a class's number.
int64_t count_classes(const Split& split);

// Finds the format from what the path holds. Throws InputError.
Dataset open_dataset(const std::filesystem::path& path);

}  // namespace tandem
