#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "runtime/descriptor.h"

namespace tandem {

// A regular file's bytes, mapped read-only. Throws InputError if it cannot be read.
class MappedFile {
 public:
  explicit MappedFile(const std::filesystem::path& path);
  ~MappedFile();
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;

  std::string_view bytes() const { return bytes_; }

 private:
  std::string_view bytes_;
};

// The absolute path that writing to this one would reach, whether or not a file is there.
std::filesystem::path follow_links(const std::filesystem::path& path);

// Whether the path leads to a pipe, a device or an open descriptor, such as /dev/stdout, or to the
// file that stdout or stderr goes to. These are written to, and never replaced.
bool is_stream(const std::filesystem::path& path);

// Writes a file whole or not at all: the path keeps its old contents until `commit`. A symbolic
// link is followed, and a stream is written directly, after what stdio holds for it.
class AtomicFile {
 public:
  // Throws InputError if the path cannot be written, so opening one is also a cheap early check.
  explicit AtomicFile(const std::filesystem::path& path);
  ~AtomicFile();
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;

  void write(std::string_view bytes);
  void commit();

 private:
  void open_temporary();
  bool link_as(const std::filesystem::path& name) const;
  [[noreturn]] void fail_writing() const;

  std::filesystem::path path_;
  bool is_stream_;
  // Empty while the new file has no name, which is until `commit` where the file system allows.
  std::filesystem::path temporary_;
  FileDescriptor descriptor_;
};

void write_file(const std::filesystem::path& path, std::string_view bytes);

}  // namespace tandem
