// A model from a file: ONNX, or Tandem's own .tdm.
#pragma once

#include <filesystem>

#include "graph/split/grid.h"
#include "integration/importers/first_version.h"
#include "integration/importers/input_shapes.h"
#include "ops/tuning/tuning.h"

namespace tandem::imported {

// What a .tdm file was compiled with, which are the defaults for whoever uses it.
struct CompileRecord {
  // The batch size, unless no input has an axis.
  std::optional<int64_t> batch;
  NamedShapes shapes;
  bool trains = false;
  int opt_level = 2;
  bool fast_run = false;
  std::optional<UnitGrid> split;
  // As `tuning_ground` gives it.
  std::string tuned_on;
  AlgorithmChoices choices;
};

struct ModelFile {
  // The record's choices if they were timed on such a device, and otherwise none, with a notice.
  AlgorithmChoices choices_for(Device device) const;

  std::shared_ptr<Network> network;
  // Empty for ONNX.
  std::optional<CompileRecord> record;
};

// What timings hold for: the hardware, and a CPU's threads.
std::string tuning_ground(Device device);

// Each InputError of these names the file. The second reads no weights, and gives nothing for ONNX.
ModelFile open_model(const std::filesystem::path& path, const IsStored& as_first_version = {});
std::optional<CompileRecord> read_compile_record(const std::filesystem::path& path);

}  // namespace tandem::imported
