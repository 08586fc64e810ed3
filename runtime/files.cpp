#include "runtime/files.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <charconv>
#include <cstdio>
#include <cstring>
#include <optional>
#include <random>

#include "runtime/error.h"
#include "runtime/leftovers.h"

namespace tandem {

namespace fs = std::filesystem;

namespace {

constexpr int kMostLinks = 40;
constexpr const char* kOwnDescriptors = "/proc/self/fd";

// Its links name open files, and not the paths that they seem to.
bool is_folder_of_descriptors(const fs::path& folder) {
  return folder.filename() == "fd" && folder.native().starts_with("/proc/");
}

// The descriptor of this process that a path from `follow_links` stands for.
std::optional<int> own_descriptor(const fs::path& target) {
  std::error_code error;
  if (is_folder_of_descriptors(target.parent_path())) {
    const std::string name = target.filename();
    int number = -1;
    std::from_chars(name.data(), name.data() + name.size(), number);
    const bool is_own =
        target.native().starts_with(fs::canonical("/proc/self", error).native() + "/");
    return is_own ? std::optional(number) : std::nullopt;
  }
  struct stat file{};
  if (stat(target.c_str(), &file) != 0 || !S_ISREG(file.st_mode)) return std::nullopt;
  for (const int number : {STDOUT_FILENO, STDERR_FILENO}) {
    struct stat open{};
    if (fstat(number, &open) == 0 && open.st_dev == file.st_dev && open.st_ino == file.st_ino)
      return number;
  }
  return std::nullopt;
}

// Opening a descriptor's file again would give it a position of its own.
FileDescriptor open_stream(const fs::path& target) {
  const std::optional<int> own = own_descriptor(target);
  if (!own) {
    const int at_end = fs::is_regular_file(target) ? O_APPEND : 0;
    return FileDescriptor(open(target.c_str(), O_WRONLY | O_CLOEXEC | at_end));
  }
  const bool is_read_only = (fcntl(*own, F_GETFL) & O_ACCMODE) == O_RDONLY;
  return FileDescriptor(fcntl(is_read_only ? -1 : *own, F_DUPFD_CLOEXEC, 0));
}

// The temporary names of one file: its own, 8 random hexadecimal digits, and ".part".
class PartNames {
 public:
  // The cut leaves room for the rest in the longest name.
  explicit PartNames(const fs::path& file)
      : folder_(file.parent_path()), prefix_(file.filename().native().substr(0, 200) + ".") {}

  fs::path fresh() const {
    return folder_ / fmt::format("{}{:08x}{}", prefix_, std::random_device()(), kSuffix);
  }
  bool operator()(std::string_view name) const {
    return name.size() == prefix_.size() + kDigits + kSuffix.size() && name.starts_with(prefix_) &&
           name.ends_with(kSuffix) &&
           name.find_first_not_of("0123456789abcdef", prefix_.size()) == prefix_.size() + kDigits;
  }

 private:
  static constexpr size_t kDigits = 8;
  static constexpr std::string_view kSuffix = ".part";

  fs::path folder_;
  std::string prefix_;
};

}  // namespace

MappedFile::MappedFile(const fs::path& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) fail("cannot read {}: {}", path.string(), std::strerror(errno));
  struct stat status{};
  const bool regular = fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode);
  void* data = regular && status.st_size > 0
                   ? mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0)
                   : nullptr;
  const int error = errno;
  close(descriptor);
  if (!regular) fail("cannot read {}: it is not a regular file", path.string());
  if (data == MAP_FAILED) fail("cannot read {}: {}", path.string(), std::strerror(error));
  bytes_ = {static_cast<const char*>(data), static_cast<size_t>(status.st_size)};
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.begin()), bytes_.size());
}

fs::path follow_links(const fs::path& path) {
  std::error_code error;
  fs::path target = fs::absolute(path, error);
  for (int links = 0; links < kMostLinks; ++links) {
    const fs::path folder = fs::canonical(target.parent_path(), error);
    if (error) break;
    target = folder / target.filename();
    if (is_folder_of_descriptors(folder)) break;
    const fs::path next = fs::read_symlink(target, error);
    if (error) break;
    target = folder / next;
  }
  return target;
}

bool is_stream(const fs::path& path) {
  std::error_code error;
  const fs::path target = follow_links(path);
  return fs::is_other(target, error) || is_folder_of_descriptors(target.parent_path()) ||
         own_descriptor(target);
}

AtomicFile::AtomicFile(const fs::path& path)
    : path_(follow_links(path)), is_stream_(is_stream(path)) {
  if (path.empty()) fail("cannot write a file whose name is empty");
  if (is_stream_) {
    descriptor_ = open_stream(path_);
  } else {
    open_temporary();
  }
  if (!descriptor_) fail("cannot write {}: {}", path.string(), std::strerror(errno));
}

// On failure, `errno` has the cause.
void AtomicFile::open_temporary() {
  const PartNames names(path_);
  remove_leftovers(path_.parent_path(), names);
  struct stat old{};
  const bool exists = stat(path_.c_str(), &old) == 0;
  if (exists ? access(path_.c_str(), W_OK) != 0 : errno != ENOENT) return;
  if (exists && S_ISDIR(old.st_mode)) {
    errno = EISDIR;
    return;
  }
  const mode_t mode = exists ? old.st_mode & ACCESSPERMS : DEFFILEMODE;
  if (access(kOwnDescriptors, F_OK) == 0) {
    descriptor_ =
        FileDescriptor(open(path_.parent_path().c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, mode));
  }
  if (descriptor_) {
    mark_in_use(descriptor_);
  } else {
    do {
      temporary_ = names.fresh();
      descriptor_ =
          FileDescriptor(open(temporary_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    } while (descriptor_ && !mark_in_use(descriptor_));
  }
  // The umask is only for new files.
  if (descriptor_ && exists) fchmod(descriptor_.get(), mode);
}

AtomicFile::~AtomicFile() {
  if (!temporary_.empty()) unlink(temporary_.c_str());
}

void AtomicFile::write(std::string_view bytes) {
  if (is_stream_) std::fflush(nullptr);
  while (!bytes.empty()) {
    const ssize_t written = ::write(descriptor_.get(), bytes.data(), bytes.size());
    if (written >= 0) {
      bytes.remove_prefix(written);
    } else if (errno == EAGAIN) {
      // Whoever shares a stream may have made it non-blocking.
      pollfd room{.fd = descriptor_.get(), .events = POLLOUT};
      poll(&room, 1, -1);
    } else if (errno != EINTR) {
      fail_writing();
    }
  }
}

bool AtomicFile::link_as(const fs::path& name) const {
  const std::string nameless = fmt::format("{}/{}", kOwnDescriptors, descriptor_.get());
  return linkat(AT_FDCWD, nameless.c_str(), AT_FDCWD, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
}

void AtomicFile::commit() {
  if (is_stream_) return;
  if (fsync(descriptor_.get()) != 0) fail_writing();
  if (temporary_.empty()) {
    if (link_as(path_)) return;
    // A link cannot replace a file.
    temporary_ = PartNames(path_).fresh();
    if (!link_as(temporary_)) fail_writing();
  }
  if (rename(temporary_.c_str(), path_.c_str()) == 0) return temporary_.clear();
  if (errno != EBUSY) fail_writing();
  // A file that is mounted by itself, as in a container, can only be written in place.
  std::error_code error;
  fs::copy_file(temporary_, path_, fs::copy_options::overwrite_existing, error);
  if (error) fail<Error>("cannot write {}: {}", path_.string(), error.message());
}

void AtomicFile::fail_writing() const {
  fail<Error>("cannot write {}: {}", path_.string(), std::strerror(errno));
}

void write_file(const fs::path& path, std::string_view bytes) {
  AtomicFile file(path);
  file.write(bytes);
  file.commit();
}

}  // namespace tandem
