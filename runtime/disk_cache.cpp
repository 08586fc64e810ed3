#include "runtime/disk_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
#include <zlib.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>

#include "runtime/disk_cache_generated.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/session.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

constexpr uint32_t kFormatVersion = 1;

const uint8_t* unsigned_bytes(std::string_view bytes) {
  return reinterpret_cast<const uint8_t*>(bytes.begin());
}

uint64_t checksum(std::string_view bytes) {
  return crc32_z(0, unsigned_bytes(bytes), bytes.size());
}

// Holds other writers off between reading the file and replacing it.
class WriterLock {
 public:
  explicit WriterLock(const std::string& path)
      : descriptor_(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {
    if (descriptor_ < 0) fail<Error>("cannot write {}: {}", path, std::strerror(errno));
    // Where locks are not supported, a race loses entries, but the file stays whole.
    flock(descriptor_, LOCK_EX);
  }
  ~WriterLock() { close(descriptor_); }
  WriterLock(const WriterLock&) = delete;
  WriterLock& operator=(const WriterLock&) = delete;

 private:
  int descriptor_;
};

}  // namespace

fs::path cache_directory() {
  if (const auto& chosen = current_session().common->cache_dir) return *chosen;
  const auto variable = [](const char* name) {
    const char* value = std::getenv(name);
    return fs::path(value != nullptr ? value : "");
  };
  if (fs::path own = variable("TANDEM_CACHE_DIR"); !own.empty()) return own;
  if (const fs::path xdg = variable("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "tandem";
  if (const fs::path home = variable("HOME"); !home.empty()) return home / ".cache/tandem";
  return {};
}

DiskCache::DiskCache(fs::path file, size_t max_bytes)
    : file_(std::move(file)), max_bytes_(max_bytes) {
  for (auto& entry : read()) entries_.insert(std::move(entry));
}

DiskCache& DiskCache::named(std::string_view name) {
  const fs::path folder = cache_directory();
  // The version is in the name too, so that two releases do not overwrite each other's file.
  const fs::path file = folder / fmt::format("{}-v{}.cache", name, kFormatVersion);
  SessionState::Common& session = *current_session().common;
  const std::lock_guard lock(session.caches_mutex);
  return session.caches.try_emplace(file, folder.empty() ? folder : file).first->second;
}

void DiskCache::flush_all() {
  SessionState::Common& session = *current_session().common;
  const std::lock_guard lock(session.caches_mutex);
  for (auto& [file, cache] : session.caches) cache.flush();
}

std::optional<std::string> DiskCache::find(const std::string& key) {
  const std::lock_guard lock(mutex_);
  const auto entry = entries_.find(key);
  return entry == entries_.end() ? std::nullopt : std::optional(entry->second);
}

void DiskCache::insert(const std::string& key, std::string value) {
  const std::lock_guard lock(mutex_);
  // Saving an entry that can never fit would only push all the others out.
  if (key.size() + value.size() <= max_bytes_) unsaved_[key] = value;
  entries_[key] = std::move(value);
}

void DiskCache::flush() {
  const std::lock_guard lock(mutex_);
  if (unsaved_.empty() || file_.empty()) return;
  try {
    fs::create_directories(file_.parent_path());
    const WriterLock writer(file_.string() + ".lock");
    Entries merged = read();
    std::erase_if(merged, [&](const auto& entry) { return unsaved_.contains(entry.first); });
    merged.insert(merged.end(), unsaved_.begin(), unsaved_.end());
    write(merged);
  } catch (const std::runtime_error& error) {
    warn_once(fmt::format("the cache {} is not saved, so the next start will be slow too: {}",
                          file_.string(), error.what()));
  }
  unsaved_.clear();
}

DiskCache::Entries DiskCache::read() {
  std::error_code ignored;
  if (!fs::exists(file_, ignored)) return {};
  try {
    const MappedFile mapped(file_);
    std::string_view bytes = mapped.bytes();
    uint64_t expected = 0;
    if (bytes.size() <= sizeof expected) fail("it is cut off");
    std::memcpy(&expected, bytes.begin(), sizeof expected);
    bytes.remove_prefix(sizeof expected);
    if (bytes.size() > 4 * kMaxBytes || checksum(bytes) != expected) {
      fail("it is cut off or damaged");
    }
    flatbuffers::Verifier verifier(unsigned_bytes(bytes), bytes.size());
    if (!cache_format::VerifyFileBuffer(verifier)) fail("it is not a Tandem cache");
    const cache_format::File* file = cache_format::GetFile(unsigned_bytes(bytes));
    if (file->format_version() != kFormatVersion) fail("it has another format version");

    Entries entries;
    for (const cache_format::Entry* entry : *file->entries()) {
      const auto* value = reinterpret_cast<const char*>(entry->value()->data());
      entries.emplace_back(entry->key()->str(), std::string(value, entry->value()->size()));
    }
    return entries;
  } catch (const InputError& error) {
    warn_once(fmt::format("rebuilding the cache {}: {}", file_.string(), error.what()));
    return {};
  }
}

void DiskCache::write(const Entries& entries) const {
  auto oldest_kept = entries.end();
  for (size_t total = 0; oldest_kept != entries.begin(); --oldest_kept) {
    const auto& [key, value] = *std::prev(oldest_kept);
    total += key.size() + value.size();
    if (total > max_bytes_) break;
  }
  flatbuffers::FlatBufferBuilder builder;
  std::vector<flatbuffers::Offset<cache_format::Entry>> tables;
  for (auto entry = oldest_kept; entry != entries.end(); ++entry) {
    const auto key = builder.CreateString(entry->first);
    const auto value = builder.CreateVector(unsigned_bytes(entry->second), entry->second.size());
    tables.push_back(cache_format::CreateEntry(builder, key, value));
  }
  cache_format::FinishFileBuffer(builder,
                                 cache_format::CreateFileDirect(builder, kFormatVersion, &tables));

  const std::string_view bytes(reinterpret_cast<const char*>(builder.GetBufferPointer()),
                               builder.GetSize());
  const uint64_t sum = checksum(bytes);
  AtomicFile file(file_);
  file.write({reinterpret_cast<const char*>(&sum), sizeof sum});
  file.write(bytes);
  file.commit();
}

void DiskCache::warn_once(std::string_view message) {
  if (!std::exchange(warned_, true)) warn(message);
}

}  // namespace tandem
