#pragma once

#include <filesystem>

#include "integration/harness/sweep.h"
#include "runtime/descriptor.h"

namespace tandem {

// Makes the folder, and keeps other sweeps out while the result lives. Throws InputError.
FileDescriptor claim_folder(const std::filesystem::path& path);

// Where a sweep keeps its files. docs/formats.md describes them.
class SweepFolder {
 public:
  // Makes it, and keeps other sweeps out until the end of the scope. Throws InputError.
  explicit SweepFolder(std::filesystem::path path);

  const std::filesystem::path& path() const { return path_; }
  // These are relative to the folder.
  static std::filesystem::path file_of_run(const Cell& cell, size_t run,
                                           std::string_view extension);
  static std::filesystem::path profile_of(const Cell& cell, std::string_view extension);
  // The page that sets it against its baseline.
  static std::filesystem::path diff_of(const Cell& cell);

  // Whether a sweep would replace files here.
  bool has_results() const;
  // Empty if no sweep has been started here.
  std::optional<Sweep> load() const;
  // The state first, then all that follows from it.
  void save(const Sweep& sweep) const;

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
};

}  // namespace tandem
