// The safetensors format: a JSON header that lists the tensors, then their row-major bytes.
#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtime/files.h"
#include "tandem/types.h"

namespace tandem {

using Metadata = std::map<std::string, std::string>;

struct StoredTensor {
  // The format's own name, such as "F32", "BF16" or "I64".
  std::string dtype;
  Shape shape;
  int64_t elements = 0;
  // Within the mapped file, and not aligned.
  std::string_view bytes;

  bool is_float() const;
  // Empty for the 8-bit floats and the complex numbers.
  std::optional<DType> element_type() const;
};

// The format's name for the type, such as "F32".
std::string stored_name(DType dtype);

// As much of the header as the bytes hold. Empty unless they start as a safetensors file does.
std::string_view safetensors_header(std::string_view bytes);

// Such as "F32[64,3,7,7]".
std::string format_as(const StoredTensor& tensor);

// Maps a file and checks its whole header. Each InputError names the file, and the tensor if any.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }
  bool contains(const std::string& name) const { return tensors_.contains(name); }
  const StoredTensor& at(const std::string& name) const;

  // Converts from F32, F16, BF16 or F64.
  std::vector<float> read_floats(const std::string& name) const;
  // The tensor must be I64.
  std::vector<int64_t> read_integers(const std::string& name) const;

  // Of the tensors and this metadata. It equals that of the writer that wrote them.
  std::string checksum(const Metadata& metadata) const;

 private:
  std::filesystem::path path_;
  MappedFile file_;
  Metadata metadata_;
  std::map<std::string, StoredTensor> tensors_;
};

// Fetches each tensor only when its turn comes, so that there is never a second copy of them all.
class SafetensorsWriter {
 public:
  // `values` gives the elements in row-major order, whenever they are needed.
  void add_floats(std::string name, Shape shape, std::function<std::vector<float>()> values);
  // Likewise, for any type.
  void add_bytes(std::string name, const TensorType& type, std::function<std::string()> bytes);
  void add_integers(std::string name, Shape shape, std::vector<int64_t> values);
  // Its bytes must stay valid until `write`.
  void add_stored(std::string name, const StoredTensor& tensor);

  // Of the tensors and this metadata. It fetches each tensor too.
  std::string checksum(const Metadata& metadata) const;
  // Writes the file whole or not at all.
  void write(const std::filesystem::path& path, const Metadata& metadata = {}) const;

 private:
  using Sink = std::function<void(std::string_view)>;
  struct Entry {
    std::string dtype;
    Shape shape;
    int64_t element_bytes;
    int64_t elements;
    // Calls the sink once, with all the bytes.
    std::function<void(const Sink&)> fetch;
  };
  void add(std::string name, Entry entry);

  std::map<std::string, Entry> entries_;
};

}  // namespace tandem
