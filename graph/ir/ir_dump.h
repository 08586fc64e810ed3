#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tandem {

// The files of one compilation, which share a prefix that no other in this process has.
class IrDump {
 public:
  // With an empty path, nothing is written.
  explicit IrDump(std::filesystem::path folder = {});

  bool is_on() const { return !folder_.empty(); }
  // Numbers the files in the order they are written.
  void write(std::string_view name, std::string_view text);

 private:
  std::filesystem::path folder_;
  int graph_number_ = 0;
  int files_ = 0;
};

}  // namespace tandem
