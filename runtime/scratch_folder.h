#pragma once

#include <filesystem>

#include "runtime/descriptor.h"

namespace tandem {

// A fresh, private folder, removed with its contents at the end of the scope. After a kill, the
// next one to be made removes it.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace tandem
