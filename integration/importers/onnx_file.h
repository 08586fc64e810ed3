#pragma once

#include <filesystem>

#include "integration/importers/first_version.h"

namespace tandem::imported {

// Gives a complete network. Throws InputError, which does not name the model's own file.
Network read_onnx(const std::filesystem::path& path, const IsStored& as_first_version = {});

// The files that hold the model's external data. Empty for a file that is no ONNX model.
std::vector<std::filesystem::path> external_data_files(const std::filesystem::path& path);

}  // namespace tandem::imported
