#include "integration/data/listing.h"

#include <algorithm>

#include "runtime/error.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

bool is_litter(const std::string& name) {
  return name.starts_with("._") || name == ".AppleDouble" || name == ".ipynb_checkpoints" ||
         name == "__MACOSX" || name == "__pycache__" || name == "@eaDir" || name == "lost+found";
}

bool leads_back(const fs::path& link, const fs::path& folder) {
  const fs::path target = fs::canonical(link);
  const fs::path inside = fs::canonical(folder);
  return std::mismatch(target.begin(), target.end(), inside.begin(), inside.end()).first ==
         target.end();
}

}  // namespace

Listing::Listing(fs::path folder, Hidden hidden) : path(std::move(folder)) {
  try {
    for (const fs::directory_entry& entry : fs::directory_iterator(path)) {
      std::string name = entry.path().filename();
      if (is_litter(name) || (name.starts_with('.') && hidden == Hidden::kLeftOut)) continue;
      // A broken link counts as a file, so that reading it reports it.
      if (std::error_code broken; !entry.is_directory(broken)) {
        files.push_back(std::move(name));
      } else if (!entry.is_symlink() || !leads_back(entry.path(), path)) {
        folders.push_back(std::move(name));
      }
    }
  } catch (const fs::filesystem_error& error) {
    fail("cannot read the folder {}: {}", path.string(), error.code().message());
  }
  std::ranges::sort(files);
  std::ranges::sort(folders);
}

std::string lower_case(std::string text) {
  for (char& letter : text) {
    if (letter >= 'A' && letter <= 'Z') letter += 'a' - 'A';
  }
  return text;
}

}  // namespace tandem
