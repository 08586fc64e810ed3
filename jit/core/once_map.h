#pragma once

#include <map>
#include <mutex>
#include <optional>
#include <string>

namespace tandem::jit {

// Makes each key's value once, and keeps it. Threads that want the same key wait for one maker, and
// different keys are made side by side. If the maker throws, the next call tries again.
template <class T>
class OnceMap {
 public:
  const T& get(const std::string& key, auto&& make) {
    std::unique_lock lock(mutex_);
    Entry& entry = entries_[key];
    lock.unlock();
    const std::lock_guard making(entry.mutex);
    if (!entry.value) entry.value = make();
    return *entry.value;
  }

 private:
  struct Entry {
    std::mutex mutex;
    std::optional<T> value;
  };

  std::mutex mutex_;
  std::map<std::string, Entry> entries_;
};

}  // namespace tandem::jit
