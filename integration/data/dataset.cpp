#include "integration/data/dataset.h"

#include <algorithm>

#include "integration/data/formats.h"
#include "integration/data/tensor_file.h"
#include "runtime/error.h"
#include "runtime/number.h"
#include "runtime/types.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

// Enough for an archive's own folder around FashionMNIST/raw, and an end to any loop of links.
constexpr int kMaxWrappers = 4;

bool is_tensor_file(const fs::path& path) { return lower_case(path.extension()) == ".safetensors"; }

[[noreturn]] void fail_without_data(const Listing& folder) {
  for (const std::string& file : folder.files) {
    if (is_tensor_file(file)) {
      fail("{} is a folder. To use {}, give the path of that file", folder.path.string(), file);
    }
    if (file == "data_batch_1" || file == "meta") {
      fail("{} holds the Python version of CIFAR. Use the binary version, whose files end in .bin",
           folder.path.string());
    }
  }
  fail(
      "{} holds no data. It needs a folder of images for each class, CIFAR's .bin files, or IDX "
      "files such as train-images-idx3-ubyte",
      folder.path.string());
}

void require_model_of_images(const fs::path& folder, const DataRequest& request) {
  if (request.takes_images && (request.channels == 1 || request.channels == Image::kChannels))
    return;
  fail(
      "{} is a folder, but the model does not take one batch of grey or colour images. Give a "
      ".safetensors file with its inputs by name, and \"labels\"",
      folder.string());
}

Dataset open_folder(const Listing& folder, const DataRequest& request, int wrappers) {
  if (holds_cifar(folder) && holds_idx(folder)) {
    fail("{} holds both CIFAR and IDX files. Give each its own folder", folder.path.string());
  }
  if (holds_cifar(folder)) return open_cifar(folder, request);
  if (holds_idx(folder)) return open_idx(folder, request);
  if (folder.folders.empty()) fail_without_data(folder);
  if (wrappers < kMaxWrappers && wraps_one_folder(folder)) {
    return open_folder(Listing(folder.path / folder.folders.front()), request, wrappers + 1);
  }
  return open_image_folders(folder, request);
}

}  // namespace

void Split::load_labels(int64_t index, DType dtype, std::byte* row) const {
  Number(dtype, label(index)).store(row, 0);
}

DataFingerprint Dataset::fingerprint() const {
  DataFingerprint fingerprint;
  train->add_to(fingerprint);
  if (validation) validation->add_to(fingerprint);
  return fingerprint;
}

void Dataset::require_classes(int64_t count) const {
  for (const Split* split : {train.get(), validation.get()}) {
    for (int64_t index = 0; split != nullptr && index < split->size(); ++index) {
      const int64_t label = split->label(index);
      if (label >= count) {
        fail("{} has the label {}, which is outside the {} classes. The data needs {} classes",
             split->label_source(index), label, count, classes);
      }
    }
  }
}

int64_t count_classes(const Split& split) {
  constexpr int64_t kMaxClasses = INT32_MAX;
  int64_t classes = 0;
  for (int64_t index = 0; index < split.size(); ++index) {
    const int64_t label = split.label(index);
    if ((label < 0 && label != kIgnoredLabel) || label >= kMaxClasses) {
      fail(
          "{} has the label {}, which is outside the classes: they are numbered from 0 to at most "
          "{}",
          split.label_source(index), label, kMaxClasses - 1);
    }
    classes = std::max(classes, label + 1);
  }
  return classes;
}

Dataset open_dataset(const fs::path& path, const DataRequest& request) {
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) fail("cannot read the data {}: {}", path.string(), error.message());
  if (fs::is_directory(status)) {
    require_model_of_images(path, request);
    if (request.labels == LabelKind::kNumbers) {
      fail(
          "{} is a folder, whose labels are classes, but the loss needs numbers. Give a "
          ".safetensors file with \"labels\" in the output's shape",
          path.string());
    }
    return open_folder(Listing(path), request, 0);
  }
  if (is_tensor_file(path) || !safetensors_header(MappedFile(path).bytes()).empty())
    return open_tensor_file(path, request);
  fail(
      "{} is neither a folder nor a .safetensors file. For images, CIFAR or IDX files, unpack any "
      "archive and give the folder",
      path.string());
}

void replace_validation(Dataset& data, const fs::path& path, DataRequest request) {
  if (!data.class_names.empty()) request.class_names = data.class_names;
  request.normalizer = data.normalizer;
  request.trains = false;
  const Dataset other = open_dataset(path, request);
  const std::vector<std::string>& known = request.class_names;
  for (const std::string& name : other.class_names) {
    if (known.empty() || std::ranges::count(known, name) > 0) continue;
    fail("{} has the class {:?}, which the training data lacks. Rename its folder, or remove it",
         path.string(), name);
  }
  if (known.empty() && !other.class_names.empty() && other.classes != data.classes) {
    fail(
        "{} has {} class folders, and the training data has {} classes with no names, so their "
        "numbers are not known",
        path.string(), other.classes, data.classes);
  }
  data.validation = other.validation ? other.validation : other.train;
  data.validates_on_test = other.validates_on_test;
  if (data.validation->label_shape() != data.train->label_shape()) {
    fail("a sample's labels are {} in {}, but {} in the training data",
         format_shape(data.validation->label_shape()), path.string(),
         format_shape(data.train->label_shape()));
  }
}

}  // namespace tandem
