#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace tandem {

// What a folder holds, in byte order of the names. It leaves out the litter of archivers, editors
// and file servers, and links that lead back to the folder or to one around it.
struct Listing {
  enum class Hidden : bool { kLeftOut, kListed };

  // Throws InputError if the folder cannot be read.
  explicit Listing(std::filesystem::path folder, Hidden hidden = Hidden::kLeftOut);

  std::filesystem::path path;
  std::vector<std::string> files;
  std::vector<std::string> folders;
};

std::string lower_case(std::string text);

}  // namespace tandem
