// Labelled samples in any of the formats that `--data` takes. docs/data.md describes them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

#include "integration/data/fields.h"
#include "integration/data/transforms.h"
#include "integration/io/fingerprint.h"
#include "runtime/random.h"

namespace tandem {

// Differs for other data.
struct DataFingerprint {
  // Stays the same when the data is moved or copied.
  Fingerprint contents;
  // Of the files that are too many to read, whose `contents` has only their names and sizes.
  std::optional<Fingerprint> file_times;
};

// What the loss needs as labels.
enum class LabelKind : uint8_t { kClasses, kProbabilities, kNumbers, kNone };

// The training or the validation samples. Many threads may use it at once.
class Split {
 public:
  virtual ~Split() = default;

  // At least 1.
  virtual int64_t size() const = 0;
  // The number of a sample's class. Of several, the largest, or one that cannot be a class's.
  virtual int64_t label(int64_t index) const = 0;
  // Of a batch of one sample.
  virtual Shape label_shape() const { return {1}; }
  virtual void load_labels(int64_t index, DType dtype, std::byte* row) const;
  // Names the file that holds a sample's label, and the place within it.
  virtual std::string label_source(int64_t index) const = 0;
  // The folder, or the first file.
  virtual std::filesystem::path source() const = 0;
  virtual void add_to(DataFingerprint& fingerprint) const = 0;
  // Throws InputError if the samples cannot be given in these shapes.
  virtual void require_shapes(const Fields& /*inputs*/) const {}
  // Writes a sample's row of each input, augmented unless `random` is null. Throws UnreadableImage.
  virtual void load(int64_t index, const Fields& inputs, Random* random,
                    std::span<std::byte* const> rows) const = 0;
};

// What a model asks of the values of one input.
struct WantedInput {
  std::string name = "images";
  DType dtype = DType::kF32;
  // The size of the table that it picks from, as token numbers do. 0 if there is none.
  int64_t index_limit = 0;
};

// What is known of the run before the data has had its say in the shapes.
struct DataRequest {
  std::vector<WantedInput> inputs{{}};
  // False leaves only safetensors files.
  bool takes_images = true;
  // Of the images. With 1, colours become grey.
  int64_t channels = 3;
  // Whether the model's own input is [N, H, W, C], which a safetensors file may then hold too.
  bool has_channels_last = false;
  // The classes that the weights know. Image folders take their numbers if all are among them.
  std::vector<std::string> class_names;
  LabelKind labels = LabelKind::kClasses;
  // For images, in place of the format's own.
  std::optional<Normalizer> normalizer;
  bool trains = true;
  // For a run that began in a checkpoint of version 1.
  bool mirrors_idx = false;
};

struct Dataset {
  // Such as "image folders", "CIFAR-10", "IDX" or "safetensors".
  std::string format;
  int64_t classes = 0;
  // By their numbers. Only image folders have them.
  std::vector<std::string> class_names;
  // A safetensors file does not list its classes: `classes` is then its largest label plus one,
  // and a model or weights with more classes suit it too.
  bool may_have_more_classes = false;
  // For each input, the shape of all the training samples, with images as [N, C, H, W]. Empty for
  // image folders, whose images differ in size.
  std::vector<Shape> shapes;
  // Empty for safetensors.
  std::optional<Normalizer> normalizer;
  std::shared_ptr<const Split> train;
  // The validation split, else the test split. Null if the data has neither.
  std::shared_ptr<const Split> validation;
  bool validates_on_test = false;
  // Why a test folder cannot stand in for validation, if that is so.
  std::string test_problem;

  // Reads all the data, except for large image folders.
  DataFingerprint fingerprint() const;
  // Throws InputError, naming its file, for the first label outside [0, count).
  void require_classes(int64_t count) const;
};

// The largest label plus one. Throws InputError for a label that cannot be a class's number.
int64_t count_classes(const Split& split);

// Finds the format from what the path holds. Throws InputError.
Dataset open_dataset(const std::filesystem::path& path, const DataRequest& request = {});
// Takes the validation split from other data, with the classes and the normalisation of `data`.
void replace_validation(Dataset& data, const std::filesystem::path& path, DataRequest request);

}  // namespace tandem
