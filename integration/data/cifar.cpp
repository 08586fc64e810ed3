// CIFAR's binary files: records of label bytes, then red, green and blue planes of 32x32.
#include <fmt/ranges.h>

#include <algorithm>
#include <vector>

#include "integration/data/formats.h"
#include "integration/data/stored_images.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kSide = 32;
constexpr int64_t kPlane = kSide * kSide;

struct Variant {
  const char* name;
  int64_t classes;
  // CIFAR-100 has a coarse label before the fine one.
  int64_t label_bytes;
  std::string_view train_prefix;
  std::string_view test_prefix;
  // They count from 1. 0 if the one file has no number.
  int64_t train_files;
};
constexpr Variant kCifar10{"CIFAR-10", 10, 1, "data_batch_", "test_batch", 5};
constexpr Variant kCifar100{"CIFAR-100", 100, 2, "train", "test", 0};

// The files named as the prefix, any digits, and ".bin".
std::vector<fs::path> files_named(const Listing& folder, std::string_view prefix) {
  std::vector<fs::path> files;
  for (const std::string& file : folder.files) {
    const std::string name = lower_case(file);
    if (name.starts_with(prefix) && name.ends_with(".bin") &&
        name.find_first_not_of("0123456789", prefix.size()) == name.size() - 4) {
      files.push_back(folder.path / file);
    }
  }
  return files;
}

bool holds(const Listing& folder, const Variant& variant) {
  return !files_named(folder, variant.train_prefix).empty() ||
         !files_named(folder, variant.test_prefix).empty();
}

void require_every_file(const Listing& folder, const Variant& variant) {
  std::vector<std::string> missing;
  const auto require = [&](const std::string& name) {
    if (std::ranges::count(folder.files, name, lower_case) == 0) missing.push_back(name);
  };
  const int64_t found = std::ssize(files_named(folder, variant.train_prefix));
  if (variant.train_files == 0 && found == 0)
    missing.push_back(fmt::format("{}.bin", variant.train_prefix));
  for (int64_t number = 1;
       variant.train_files > 0 && number <= std::max(found, variant.train_files); ++number)
    require(fmt::format("{}{}.bin", variant.train_prefix, number));
  if (files_named(folder, variant.test_prefix).empty())
    missing.push_back(fmt::format("{}.bin", variant.test_prefix));
  if (missing.empty()) return;
  fail("{} holds only a part of {}: it lacks {}. Unpack the whole archive", folder.path.string(),
       variant.name, fmt::join(missing, ", "));
}

void append_record(std::string_view record, const Variant& variant, StoredImages& images) {
  images.labels.push_back(record[variant.label_bytes - 1]);
  record.remove_prefix(variant.label_bytes);
  images.pixels.resize(images.pixels.size() + record.size());
  uint8_t* out = &images.pixels[images.pixels.size() - record.size()];
  for (int64_t pixel = 0; pixel < kPlane; ++pixel) {
    for (int64_t channel = 0; channel < 3; ++channel) *out++ = record[channel * kPlane + pixel];
  }
}

StoredImages read_records(const std::vector<fs::path>& files, const Variant& variant) {
  StoredImages images{.size = {kSide, kSide}, .channels = 3};
  size_t total = 0;
  for (const fs::path& file : files) total += MappedFile(file).bytes().size();
  require_room_for_images(files.front().parent_path(), static_cast<double>(total));
  images.pixels.reserve(total);

  const size_t record_bytes = variant.label_bytes + 3 * kPlane;
  for (const fs::path& file : files) {
    const MappedFile mapped(file);
    const std::string_view bytes = mapped.bytes();
    if (bytes.empty() || bytes.size() % record_bytes != 0) {
      fail("{} is cut off or is not {}: it has {} bytes, and a record takes {}", file.string(),
           variant.name, bytes.size(), record_bytes);
    }
    images.label_files.emplace(images.labels.size(), file);
    for (size_t record = 0; record < bytes.size() / record_bytes; ++record) {
      append_record(bytes.substr(record * record_bytes, record_bytes), variant, images);
      if (images.labels.back() >= variant.classes) {
        fail("{}: record {} has the label {}, which is outside the {} classes of {}", file.string(),
             record, images.labels.back(), variant.classes, variant.name);
      }
    }
  }
  return images;
}

}  // namespace

bool holds_cifar(const Listing& folder) {
  return holds(folder, kCifar10) || holds(folder, kCifar100);
}

Dataset open_cifar(const Listing& folder, const DataRequest& request) {
  if (holds(folder, kCifar10) && holds(folder, kCifar100)) {
    fail("{} holds both CIFAR-10 and CIFAR-100. Give each its own folder", folder.path.string());
  }
  const Variant& variant = holds(folder, kCifar10) ? kCifar10 : kCifar100;
  require_every_file(folder, variant);
  StoredImages train = read_records(files_named(folder, variant.train_prefix), variant);
  StoredImages test = read_records(files_named(folder, variant.test_prefix), variant);
  Dataset data = make_stored_dataset(variant.name, variant.classes, std::move(train),
                                     std::move(test), request);
  data.validates_on_test = true;
  return data;
}

}  // namespace tandem
