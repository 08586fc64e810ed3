// The .tdm format: a FlatBuffer with its size in front and its CRC-32 behind, and then the data.
#pragma once

#include "integration/importers/model_file.h"

namespace tandem::imported {

inline constexpr int kTdmVersion = 2;
// Of the data's start, and of each array in it.
inline constexpr int64_t kTdmAlignment = 64;

bool has_tdm_mark(std::string_view bytes);

// These throw InputError, which does not name the file. The arrays stay in the mapped file.
ModelFile read_tdm(const std::filesystem::path& path, bool as_first_version = false);
CompileRecord read_tdm_record(const std::filesystem::path& path);

// Whole or not at all. The record has a shape for each input.
void write_tdm(const std::filesystem::path& path, const Network& network,
               const CompileRecord& record);

// Continues `crc`, which starts as 0.
uint32_t checksum(std::string_view bytes, uint32_t crc = 0);

}  // namespace tandem::imported
