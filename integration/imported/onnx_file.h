#pragma once

#include <filesystem>

#include "integration/imported/network.h"

namespace tandem::imported {

// Gives a complete network. Throws InputError, which does not name the model's own file.
Network read_onnx(const std::filesystem::path& path);

}  // namespace tandem::imported
