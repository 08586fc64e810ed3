#pragma once

#include <filesystem>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace tandem {

// The session's, else $TANDEM_CACHE_DIR, else "tandem" in the XDG cache folder. Empty if there is
// no home folder.
std::filesystem::path cache_directory();

// Results that are slow to make, kept in one file that many processes may share. A damaged or
// unwritable file costs one warning and some time, never the run. A key must hold everything that
// its value depends on.
class DiskCache {
 public:
  // Past this size the oldest entries are dropped.
  static constexpr size_t kMaxBytes = 64 << 20;

  // With an empty path, the entries are only kept in memory.
  explicit DiskCache(std::filesystem::path file, size_t max_bytes = kMaxBytes);

  // The session's cache of this name in the current `cache_directory()`.
  static DiskCache& named(std::string_view name);
  static void flush_all();

  std::optional<std::string> find(const std::string& key);
  void insert(const std::string& key, std::string value);
  // Merges what was inserted with what the file holds by now.
  void flush();

 private:
  using Entries = std::vector<std::pair<std::string, std::string>>;

  Entries read();
  void write(const Entries& entries) const;
  void warn_once(std::string_view message);

  std::filesystem::path file_;
  size_t max_bytes_;
  std::mutex mutex_;
  std::map<std::string, std::string> entries_;
  std::map<std::string, std::string> unsaved_;
  bool warned_ = false;
};

}  // namespace tandem
