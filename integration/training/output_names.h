#pragma once

#include <cstdint>
#include <filesystem>
#include <string_view>

namespace tandem {

enum class FileFormat : uint8_t { kSafetensors, kWeights, kTdm, kJson, kHtml, kMassif };

bool names_onnx_file(const std::filesystem::path& path);

// Throws InputError if the extension is that of another format. No extension passes, and so does
// one that names no format, such as .ckpt or .1.
void check_output_name(std::string_view flag, const std::filesystem::path& path, FileFormat format);

}  // namespace tandem
