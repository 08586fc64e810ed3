// A folder of images for each class, as ImageNet has.
#include <algorithm>
#include <set>

#include "integration/data/fingerprint.h"
#include "integration/data/formats.h"
#include "integration/data/image_split.h"
#include "integration/data/transforms.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

bool is_train_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "train" || name == "training";
}

bool is_validation_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "val" || name == "valid" || name == "validation";
}

bool is_test_name(const std::string& folder) {
  const std::string name = lower_case(folder);
  return name == "test" || name == "testing";
}

// No bytes for a file that cannot be read.
void with_bytes(const fs::path& file, const auto& use) {
  try {
    use(MappedFile(file).bytes());
  } catch (const InputError&) {
    use(std::string_view());
  }
}

bool is_image(const fs::path& file) {
  // Formats that cannot be decoded are here too, so that their files are reported, not lost.
  static const std::set<std::string> extensions{".jpg",  ".jpeg", ".png",  ".bmp", ".gif", ".tif",
                                                ".tiff", ".webp", ".heic", ".ppm", ".pgm", ".avif"};
  bool result = extensions.contains(lower_case(file.extension()));
  if (!result)
    with_bytes(file, [&](std::string_view bytes) { result = has_image_signature(bytes); });
  return result;
}

bool has_loose_images(const Listing& folder) {
  return std::ranges::any_of(folder.files,
                             [&](const std::string& file) { return is_image(folder.path / file); });
}

// The images in and below `root / top`, as paths from `root`, in torchvision's order.
std::vector<std::string> images_under(const fs::path& root, const std::string& top) {
  std::vector<std::string> images;
  // Links may lead to a folder twice, or round in a circle.
  std::set<fs::path> seen;
  for (std::set<std::string> pending{top}; !pending.empty();) {
    const std::string prefix = pending.extract(pending.begin()).value() + "/";
    const Listing folder(root / prefix);
    if (!seen.insert(fs::canonical(folder.path)).second) continue;
    for (const std::string& file : folder.files) {
      if (is_image(folder.path / file)) images.push_back(prefix + file);
    }
    for (const std::string& inner : folder.folders) pending.insert(prefix + inner);
  }
  return images;
}

class FolderSplit : public ImageSplit {
 public:
  FolderSplit(fs::path root, const DataRequest& request)
      : root_(std::move(root)), is_grey_(request.channels == 1) {}

  void add(std::vector<std::string> files, int64_t label) {
    for (std::string& file : files) samples_.push_back({std::move(file), label});
  }

  int64_t size() const override { return std::ssize(samples_); }
  int64_t label(int64_t index) const override { return samples_[index].label; }
  std::string label_source(int64_t index) const override { return path_of(index); }

  void load_image(int64_t index, ImageSize size, Random* random,
                  std::span<float> out) const override {
    Image image = decode(index);
    if (is_grey_) make_grey(image);
    if (random == nullptr) {
      normalizer_.write(resize_and_centre_crop(image, size), Flip::kNo, out);
      return;
    }
    const Region region = random_crop_region(image.size(), *random);
    normalizer_.write(resize(image, region, size), random_flip(*random), out);
  }

  void add_to(Fingerprint& fingerprint) const {
    for (const Sample& sample : samples_) fingerprint.add(sample.file);
    for (int64_t index = 0; index < size(); index += Fingerprint::sampling_step(size())) {
      with_bytes(path_of(index), [&](std::string_view bytes) { fingerprint.add(bytes); });
    }
  }

 private:
  struct Sample {
    std::string file;
    int64_t label;
  };

  fs::path path_of(int64_t index) const { return root_ / samples_[index].file; }

  Image decode(int64_t index) const {
    const fs::path path = path_of(index);
    try {
      return decode_image(MappedFile(path).bytes());
    } catch (const UnreadableImage& error) {
      fail<UnreadableImage>("cannot read {}: {}", path.string(), error.what());
    } catch (const InputError& error) {
      throw UnreadableImage(error.what());
    }
  }

  fs::path root_;
  std::vector<Sample> samples_;
  bool is_grey_;
  Normalizer normalizer_ = is_grey_ ? Normalizer::grey_imagenet() : Normalizer::imagenet();
};

void require_class_folders(const Listing& folder) {
  if (folder.folders.empty()) {
    fail("{} has no class folders. Put its images in one folder for each class",
         folder.path.string());
  }
}

std::shared_ptr<FolderSplit> read_train(const Listing& folder, const DataRequest& request) {
  require_class_folders(folder);
  auto split = std::make_shared<FolderSplit>(folder.path, request);
  int64_t label = 0;
  for (const std::string& name : folder.folders) {
    std::vector<std::string> images = images_under(folder.path, name);
    if (images.empty()) {
      fail("the class folder {} holds no images. Add some or remove it",
           (folder.path / name).string());
    }
    split->add(std::move(images), label++);
  }
  return split;
}

std::shared_ptr<FolderSplit> read_validation(const Listing& folder, const Listing& train,
                                             const DataRequest& request) {
  require_class_folders(folder);
  auto split = std::make_shared<FolderSplit>(folder.path, request);
  for (const std::string& name : folder.folders) {
    std::vector<std::string> images = images_under(folder.path, name);
    const auto match = std::ranges::lower_bound(train.folders, name);
    if (!images.empty() && (match == train.folders.end() || *match != name)) {
      fail("{} is not a class of {}. Give it the name of a folder there, or remove it",
           (folder.path / name).string(), train.path.string());
    }
    split->add(std::move(images), match - train.folders.begin());
  }
  if (split->size() == 0) fail("{} holds no images. Add some or remove it", folder.path.string());
  return split;
}

std::optional<Listing> find_split(const Listing& root, bool (*is_name)(const std::string&)) {
  std::optional<Listing> found;
  for (const std::string& name : root.folders) {
    if (!is_name(name)) continue;
    if (found) {
      fail("{} holds both {} and {}. Keep one of them", root.path.string(),
           found->path.filename().string(), name);
    }
    found.emplace(root.path / name);
  }
  return found;
}

// With no validation folder beside it, "train" may be a class, as "bus" and "car" are.
bool is_lone_train_a_split(const Listing& root, const Listing& train) {
  if (train.folders.empty()) {
    return std::ranges::all_of(root.folders, [](const std::string& name) {
      return is_train_name(name) || is_test_name(name);
    });
  }
  for (const std::string& name : root.folders) {
    if (!is_train_name(name) && !is_test_name(name) && !images_under(root.path, name).empty()) {
      fail("{} may be the training set, or a class as {} is. Give it as the data, or rename it",
           train.path.string(), name);
    }
  }
  return true;
}

Dataset read_splits(const Listing& train, const std::optional<Listing>& validation,
                    const DataRequest& request) {
  Dataset data{.format = "image folders", .classes = std::ssize(train.folders)};
  Fingerprint fingerprint;
  const auto noted = [&](std::shared_ptr<FolderSplit> split) {
    split->add_to(fingerprint);
    return split;
  };
  data.train = noted(read_train(train, request));
  if (validation) data.validation = noted(read_validation(*validation, train, request));
  data.fingerprint = fingerprint.describe(data);
  return data;
}

}  // namespace

bool wraps_one_folder(const Listing& folder) {
  if (folder.folders.size() != 1) return false;
  const std::string& name = folder.folders.front();
  return !is_train_name(name) && !is_validation_name(name) &&
         !has_loose_images(Listing(folder.path / name));
}

Dataset open_image_folders(const Listing& folder, const DataRequest& request) {
  const std::optional<Listing> train = find_split(folder, is_train_name);
  const std::optional<Listing> validation = find_split(folder, is_validation_name);
  if (train && (validation || is_lone_train_a_split(folder, *train))) {
    return read_splits(*train, validation, request);
  }
  // "valid" may be a class too, and then it holds images rather than folders.
  if (validation && !validation->folders.empty()) {
    fail("{} has no train folder beside it. Add one, or give that folder itself as the data",
         validation->path.string());
  }
  return read_splits(folder, std::nullopt, request);
}

}  // namespace tandem
