#pragma once

#include "integration/training/options.h"

namespace tandem {

// Throws InputError if an output cannot be written, has the name of another format, or would
// replace an input, a checkpoint or another output. Only a checkpoint may replace the one that it
// resumes. Makes the folder for --dump-ir.
void check_output_paths(const TrainOptions& options);

// The model with its external data, the data and the weights, as far as they are given as paths.
std::vector<std::filesystem::path> input_files(const TrainOptions& options);

// The same for one output of another command. An empty path passes.
void check_output_path(std::string_view flag, const std::filesystem::path& path,
                       const std::vector<std::filesystem::path>& inputs);

}  // namespace tandem
