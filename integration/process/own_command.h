// Work that needs a fresh process runs the `tandem` program.
#pragma once

#include <filesystem>
#include <string>

namespace tandem {

// The session's, or else the one that was installed with the library.
std::filesystem::path own_command();

// The first error in what such a process wrote to stderr, with all its lines. Empty if it has none.
std::string error_in(std::string_view log);

}  // namespace tandem
