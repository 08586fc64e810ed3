#include "graph/ir/ir_dump.h"

#include <atomic>

#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {

IrDump::IrDump(std::filesystem::path folder) : folder_(std::move(folder)) {
  if (!is_on()) return;
  static std::atomic<int> graphs = 0;
  graph_number_ = graphs++;
  std::error_code error;
  std::filesystem::create_directories(folder_, error);
  if (error) fail("cannot make the folder {}: {}", folder_.string(), error.message());
}

void IrDump::write(std::string_view name, std::string_view text) {
  write_file(folder_ / fmt::format("graph{}-{:03}-{}", graph_number_, files_++, name), text);
}

}  // namespace tandem
