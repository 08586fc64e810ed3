// compiles.jsonl, the log of a compile sweep. docs/formats.md describes it.
#pragma once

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
  const CompileCell* find(const CompileCell& wanted) const;
  // Replaces any earlier try, and writes the file.
  void add(const CompileCell& cell);

 private:
  std::filesystem::path path_;
  FileDescriptor lock_;
  std::vector<CompileCell> cells_;
  // One for each cell.
  std::vector<std::string> lines_;
};

// One JSON object.
std::string format_cell(const CompileCell& cell);

// Fills in the cell from what `tandem compile --json` printed.
void take_compile_report(std::string_view report, CompileCell& cell);

}  // namespace tandem
