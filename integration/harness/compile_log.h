// compiles.jsonl, the log of a compile sweep. docs/formats.md describes it.
#pragma once

#include <map>

#include "integration/harness/compile_sweep.h"
#include "runtime/descriptor.h"

namespace tandem {

class CompileLog {
 public:
  // Makes the folder, keeps other sweeps out of it, and reads its log. Throws InputError.
  explicit CompileLog(const std::filesystem::path& folder);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<CompileCell>& cells() const { return cells_; }
  // Null unless it has that model, split, fusion and flags.
  const CompileCell* find(const CompileCell& wanted);
  // Replaces any earlier try, and writes the file.
  void add(CompileCell cell);

 private:
  // Empty for a built-in model.
  std::optional<uint32_t> checksum_of_model(const CompileCell& cell);

  std::filesystem::path path_;
  FileDescriptor lock_;
  std::vector<CompileCell> cells_;
  // One for each cell.
  std::vector<std::string> lines_;
  std::map<std::string, uint32_t> checksums_;
};

// One JSON object.
std::string format_cell(const CompileCell& cell);

// Fills in the cell from what `tandem compile --json` printed.
void take_compile_report(std::string_view report, CompileCell& cell);

}  // namespace tandem
