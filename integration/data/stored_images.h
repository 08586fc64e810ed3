// Small images of one size that are held in memory, as those of CIFAR and IDX files are.
#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <vector>

#include "integration/data/dataset.h"

namespace tandem {

struct StoredImages {
  ImageSize size;
  // 1 or 3.
  int64_t channels = 1;
  // [N, H, W, C].
  std::vector<uint8_t> pixels;
  std::vector<uint8_t> labels;
  // The files that gave the labels, by the index of the first label of each.
  std::map<int64_t, std::filesystem::path> label_files;
  // Whether a mirror image is of the same class, as that of a letter is not.
  bool may_mirror = true;
};

// Both splits are normalised by the training images' mean and deviation.
Dataset make_stored_dataset(std::string format, int64_t classes, StoredImages train,
                            std::optional<StoredImages> validation, const DataRequest& request);

// Throws InputError past the limit for one file, and OutOfMemory if the bytes cannot be held.
void require_room_for_images(const std::filesystem::path& file, double bytes);

}  // namespace tandem
