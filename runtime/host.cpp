#include "runtime/host.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <limits>
#include <optional>
#include <vector>

namespace tandem {
namespace {

namespace fs = std::filesystem;

// The number at a position in a file of words. Empty for a missing file, or a word such as "max".
std::optional<int64_t> number_at(const fs::path& file, int position = 0) {
  std::ifstream in(file);
  std::string skipped;
  for (int i = 0; i < position; ++i) in >> skipped;
  int64_t value = 0;
  return in >> value ? std::optional(value) : std::nullopt;
}

// The number that follows a word.
std::optional<int64_t> number_after(const fs::path& file, std::string_view key) {
  std::ifstream in(file);
  int64_t value = 0;
  for (std::string word; in >> word;) {
    if (word == key && in >> value) return value;
  }
  return std::nullopt;
}

// The folders of this process's cgroup and of its ancestors, since each of them may set a limit.
std::vector<fs::path> cgroup_folders(const fs::path& root, const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in(root / "proc/self/cgroup");
  for (std::string id, controllers, group; std::getline(in, id, ':') &&
                                           std::getline(in, controllers, ':') &&
                                           std::getline(in, group);) {
    const bool unified = controllers.empty();
    if (!unified && ("," + controllers + ",").find("," + controller + ",") == std::string::npos) {
      continue;
    }
    folders.push_back(root / "sys/fs/cgroup" / (unified ? "" : controller));
    for (const fs::path& part : fs::path(group).relative_path()) {
      folders.push_back(folders.back() / part);
    }
  }
  return folders;
}

}  // namespace

int cpu_quota(const fs::path& root, int host_cpus) {
  int64_t count = host_cpus;
  const auto limit = [&](std::optional<int64_t> quota, std::optional<int64_t> period) {
    // Rounding up would spend the quota early in each period, and then stall every thread.
    if (quota > 0 && period > 0) count = std::min(count, std::max<int64_t>(*quota / *period, 1));
  };
  for (const fs::path& folder : cgroup_folders(root, "cpu")) {
    limit(number_at(folder / "cpu.max"), number_at(folder / "cpu.max", 1));
    limit(number_at(folder / "cpu.cfs_quota_us"), number_at(folder / "cpu.cfs_period_us"));
  }
  return static_cast<int>(count);
}

int64_t available_host_memory(const fs::path& root) {
  const std::optional<int64_t> kibibytes = number_after(root / "proc/meminfo", "MemAvailable:");
  int64_t available = kibibytes ? *kibibytes * 1024 : std::numeric_limits<int64_t>::max();
  for (const fs::path& folder : cgroup_folders(root, "memory")) {
    const auto limit = [&](const char* limit_file, const char* usage_file,
                           const std::string& stat) {
      const std::optional<int64_t> most = number_at(folder / limit_file);
      if (!most) return;
      // Usage counts cached file pages, which the kernel gives up on demand.
      int64_t used = number_at(folder / usage_file).value_or(0);
      for (const char* pages : {"inactive_file", "active_file"}) {
        used -= number_after(folder / "memory.stat", stat + pages).value_or(0);
      }
      available = std::min(available, *most - std::max<int64_t>(used, 0));
    };
    limit("memory.max", "memory.current", "");
    limit("memory.high", "memory.current", "");
    limit("memory.limit_in_bytes", "memory.usage_in_bytes", "total_");
  }
  return std::max<int64_t>(available, 0);
}

// getrusage would also count what the parent held when it started this process.
int64_t peak_resident_bytes() {
  return number_after("/proc/self/status", "VmHWM:").value_or(0) * 1024;
}

int64_t resident_bytes() { return number_after("/proc/self/status", "VmRSS:").value_or(0) * 1024; }

int64_t resident_file_bytes() {
  return number_after("/proc/self/status", "RssFile:").value_or(0) * 1024;
}

int64_t resident_bytes_in(const void* mapping, int64_t bytes) {
  const int64_t page = sysconf(_SC_PAGESIZE);
  std::vector<unsigned char> pages(bytes / page);
  if (mincore(const_cast<void*>(mapping), bytes, pages.data()) != 0) return 0;
  return page * std::ranges::count_if(pages, [](unsigned char flags) { return (flags & 1) != 0; });
}

const std::string& cpu_model() {
  static const std::string model = [] {
    std::string name = "unknown CPU";
    std::string numbers;
    std::ifstream in("/proc/cpuinfo");
    for (std::string line; std::getline(in, line) && !line.empty();) {
      const size_t colon = line.find(": ");
      if (colon == std::string::npos) continue;
      const std::string value = line.substr(colon + 2);
      // Virtual machines give one name to several generations, which the numbers tell apart.
      if (line.starts_with("model name")) name = value;
      if (line.starts_with("cpu family")) numbers += "family " + value;
      if (line.starts_with("model\t")) numbers += ", model " + value;
    }
    return name + " (" + numbers + ")";
  }();
  return model;
}

void evict(std::span<const std::byte> memory) {
  constexpr size_t kLineBytes = 64;
  if (__builtin_cpu_supports("clflushopt") == 0) return;
  for (size_t at = 0; at < memory.size(); at += kLineBytes)
    asm volatile("clflushopt %0" : : "m"(memory[at]));
  asm volatile("mfence" ::: "memory");
}

}  // namespace tandem
