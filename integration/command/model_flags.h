// The flags for models from files, and for `tandem run`, `compile` and `compile-sweep`.
#pragma once

#include "integration/command/run_flags.h"
#include "integration/harness/compile_sweep.h"

namespace tandem {

void add_input_shape_flag(const FlagGroup& flags, TrainOptions& options);
void add_split_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options);
void add_compile_sweep_flags(const FlagGroup& flags, CompileSweepOptions& sweep);

// What the flags leave open is taken from --input-shape, and then from what a .tdm file was
// compiled with.
void take_defaults_from_model(ModeFlags& mode, TrainOptions& options);

}  // namespace tandem
