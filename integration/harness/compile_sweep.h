// Compiles models for every split of some compute units, fused and unfused.
#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "graph/split/grid.h"

namespace tandem {

struct CompileSweepOptions {
  std::vector<std::string> models;
  int64_t units = 216;
  double flops_per_byte = 10;
  double timeout_seconds = 600;
  bool resumes = false;
};

struct CompileCell {
  bool is_ok() const { return status == "ok"; }

  std::string model;
  // Of the model's file, so that a new export is compiled again. 0 for a built-in model.
  int64_t model_bytes = 0;
  // The same file's CRC-32, which the log fills in. Not every log has it.
  std::optional<uint32_t> model_checksum;
  std::vector<std::string> flags;
  UnitGrid split;
  bool is_fused = false;

  // Empty until it has run. Then "ok", "oom", "failed" or "timeout".
  std::string status;
  std::string message;
  double seconds = 0;
  int64_t kernels = 0;
  int64_t planned_bytes = 0;
  SplitLoad::Unit busiest;
  double halo_overhead = 0;
  double imbalance = 0;
};

// Compiles each cell that is not ok yet in a process of its own, `jobs` at a time, and calls
// `finished` for it. Throws Interrupted.
void compile_cells(std::vector<CompileCell>& cells, int jobs, double timeout_seconds,
                   const std::function<void(const CompileCell&)>& finished);

// The model's cell with the least work for its busiest unit, and then the fewest kernels. Null if
// none is ok.
const CompileCell* best_cell(const std::vector<CompileCell>& cells, const std::string& model,
                             double flops_per_byte);

}  // namespace tandem
