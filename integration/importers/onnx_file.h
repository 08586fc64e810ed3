#pragma once

#include <filesystem>

#include "integration/importers/first_version.h"

namespace tandem::imported {

// Gives a complete network. Throws InputError, which does not name the model's own file.
Network read_onnx(const std::filesystem::path& path, const IsStored& as_first_version = {});

// Writes the network for inference, whole or not at all.
void write_onnx(const std::filesystem::path& path, Network network);
// Throws InputError if weights of that size do not fit into one file.
void require_room_in_onnx(int64_t bytes);

// Under which a written file's metadata has a class's name.
inline std::string class_key(size_t number) { return "tandem.class." + std::to_string(number); }

// The files that hold the model's external data. Empty for a file that is no ONNX model.
std::vector<std::filesystem::path> external_data_files(const std::filesystem::path& path);

}  // namespace tandem::imported
