#pragma once

#include <nlohmann/json.hpp>

#include <filesystem>

namespace tandem::profiler {

// Not the ordered kind, whose objects take quadratic time to fill.
using Json = nlohmann::json;

// Throws InputError that names the file and the cause: unreadable, empty, cut off, not JSON, or
// past the limits of 1 GiB and 64 levels of nesting.
Json read_json(const std::filesystem::path& path);

// The same for text in memory, which the errors call `name`.
Json parse_json(std::string_view text, const std::string& name);
// On one line. Bytes that are not UTF-8 are replaced.
std::string dump_json(const Json& value);

}  // namespace tandem::profiler
