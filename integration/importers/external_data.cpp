#include "integration/importers/external_data.h"

#include <algorithm>

#include "integration/io/flag_values.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

namespace fs = std::filesystem;

fs::path resolved(const fs::path& path) {
  std::error_code error;
  fs::path result = fs::weakly_canonical(path, error);
  if (error) fail("cannot read {:?}: {}", path.string(), error.message());
  return result;
}

bool is_within(const fs::path& path, const fs::path& folder) {
  return std::ranges::mismatch(folder, path).in1 == folder.end();
}

}  // namespace

ExternalData::ExternalData(const fs::path& model)
    : folder_(resolved(fs::absolute(model).parent_path())),
      real_folder_(resolved(fs::absolute(model)).parent_path()) {}

const std::shared_ptr<const MappedFile>& ExternalData::open(const std::string& location) {
  std::shared_ptr<const MappedFile>& file = files_[location];
  if (file) return file;
  const bool stays_inside = fs::path(location).is_relative() &&
                            location.find('\0') == std::string::npos &&
                            is_within((folder_ / location).lexically_normal(), folder_);
  const fs::path path = stays_inside ? resolved(folder_ / location) : fs::path();
  if (!is_within(path, folder_) && !is_within(path, real_folder_)) {
    fail("its data is in {:?}, which is outside the model's folder", location);
  }
  return file = std::make_shared<const MappedFile>(path);
}

void ExternalData::attach(Array& array, const std::map<std::string, std::string>& entries) {
  if (!entries.contains("location")) fail("its data is external, and has no location");
  const std::shared_ptr<const MappedFile>& file = open(entries.at("location"));
  const auto number = [&](const char* key, int64_t fallback) {
    return entries.contains(key) ? parse_integer(entries.at(key), 0, INT64_MAX / 2) : fallback;
  };
  const int64_t offset = number("offset", 0);
  const int64_t length = number("length", count_elements(array.shape) * size_of(array.type));
  if (offset + length > file->bytes().size()) {
    fail("{:?} is cut off: the data ends at byte {}, and the file has {}", entries.at("location"),
         offset + length, file->bytes().size());
  }
  array.bytes = file->bytes().substr(offset, length);
  array.owner = file;
}

}  // namespace tandem::imported
