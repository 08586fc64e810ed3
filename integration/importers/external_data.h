#pragma once

#include <filesystem>
#include <map>

#include "integration/importers/array.h"
#include "runtime/files.h"

namespace tandem::imported {

// The files beside an ONNX model that hold its large tensors. Each is mapped once.
class ExternalData {
 public:
  explicit ExternalData(const std::filesystem::path& model);

  // Points the array, which has its type and shape, at the bytes that the entries of its tensor
  // name. Throws InputError for a file outside the model's folder, and for bytes that the file
  // lacks.
  void attach(Array& array, const std::map<std::string, std::string>& entries);

 private:
  const std::shared_ptr<const MappedFile>& open(const std::string& location);

  std::filesystem::path folder_;
  // Where the model really is. A download cache makes it and its data links into one other folder.
  std::filesystem::path real_folder_;
  std::map<std::string, std::shared_ptr<const MappedFile>> files_;
};

}  // namespace tandem::imported
