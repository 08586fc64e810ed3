#pragma once

// The flags of `tandem train`, which the other commands that run a model share.

#include "integration/distributed/placement.h"
#include "integration/io/flag_table.h"
#include "integration/training/options.h"

namespace tandem {

// They override what --mode is short for, wherever they stand on the line.
struct ModeFlags {
  bool names_level() const { return mode || eager || opt_level || fuses; }

  std::optional<std::string> mode;
  std::optional<bool> eager;
  std::optional<int> opt_level;
  std::optional<bool> fast_run;
  std::optional<bool> fuses;
  // Opening a GPU is slow, so only the last one named is opened.
  std::string device = "auto";
  bool trains = false;
  RankFlags ranks;
};

void add_model_flags(const FlagGroup& flags, TrainOptions& options);
void add_data_flags(const FlagGroup& flags, TrainOptions& options);
void add_threads_flag(const FlagGroup& flags);
void add_kernel_flags(const FlagGroup& flags, TrainOptions& options);
void add_device_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options);
void add_learning_flags(const FlagGroup& flags, TrainOptions& options);
void add_batch_flag(const FlagGroup& flags, TrainOptions& options, const std::string& usual);
// One batch size and one number of ranks, where a sweep takes lists.
void add_size_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options);
void add_joining_flags(const FlagGroup& flags, RankFlags& ranks);
void add_length_flags(const FlagGroup& flags, TrainOptions& options);
void add_mode_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options);
void add_input_shape_flag(const FlagGroup& flags, TrainOptions& options);
void add_split_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options);
// The methods themselves, where a sweep takes a list.
void add_method_flag(const FlagGroup& flags, TrainOptions& options);
void add_memory_flags(const FlagGroup& flags, TrainOptions& options);
void add_file_flags(const FlagGroup& flags, TrainOptions& options);

// Each flag that bears on anything, by its name, with its value in these options.
std::vector<Flag> flags_that_bear(TrainOptions options);

CompileOptions resolve_mode(const ModeFlags& flags, const CompileOptions& rest);

}  // namespace tandem
