#include "runtime/scratch_folder.h"

#include <fcntl.h>

#include <cstdlib>
#include <cstring>

#include "runtime/error.h"
#include "runtime/leftovers.h"

namespace tandem {
namespace {

constexpr std::string_view kPrefix = "tandem-scratch.";
constexpr std::string_view kRandomPart = "XXXXXX";

bool is_scratch_name(std::string_view name) {
  return name.starts_with(kPrefix) && name.size() == kPrefix.size() + kRandomPart.size();
}

}  // namespace

ScratchFolder::ScratchFolder() {
  const std::filesystem::path parent = std::filesystem::temp_directory_path();
  remove_leftovers(parent, is_scratch_name);
  while (!lock_ || !mark_in_use(lock_)) {
    std::string name = parent / fmt::format("{}{}", kPrefix, kRandomPart);
    const bool is_made = mkdtemp(name.data()) != nullptr;
    if (is_made) lock_ = FileDescriptor(open(name.c_str(), O_RDONLY | O_CLOEXEC));
    if (!is_made || (!lock_ && errno != ENOENT))
      fail<Error>("cannot make the folder {}: {}", name, std::strerror(errno));
    path_ = name;
  }
}

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

}  // namespace tandem
