#include "runtime/leftovers.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <ctime>

namespace tandem {
namespace {

namespace fs = std::filesystem;

// On a file system without locks, only its age can tell.
constexpr time_t kSecondsUntilAbandoned = time_t{24} * 60 * 60;

void remove_if_abandoned(const fs::path& path) {
  const FileDescriptor entry(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
  struct stat status{};
  if (!entry || fstat(entry.get(), &status) != 0 || status.st_uid != geteuid()) return;
  const bool is_abandoned =
      flock(entry.get(), LOCK_SH | LOCK_NB) == 0 ||
      (errno != EWOULDBLOCK && std::time(nullptr) - status.st_mtime > kSecondsUntilAbandoned);
  std::error_code ignored;
  if (is_abandoned) fs::remove_all(path, ignored);
}

}  // namespace

bool mark_in_use(const FileDescriptor& temporary) {
  flock(temporary.get(), LOCK_EX);
  struct stat status{};
  return fstat(temporary.get(), &status) != 0 || status.st_nlink > 0;
}

void remove_leftovers(const fs::path& folder,
                      const std::function<bool(std::string_view)>& matches) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    if (matches(entry->path().filename().native())) remove_if_abandoned(entry->path());
  }
}

}  // namespace tandem
