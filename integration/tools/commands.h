// Each command gives its results as text and as JSON, and returns the exit code or throws.
#pragma once

#include "integration/tools/arguments.h"
#include "integration/tools/output.h"
#include "tandem/failure.h"

namespace tandem {

ExitCode run_train(const Arguments& arguments);
// Runs `train` once for each rank, in processes of their own.
ExitCode launch_ranks(const Arguments& arguments);
ExitCode run_compare(const Arguments& arguments);
ExitCode run_sweep(const Arguments& arguments);
ExitCode run_tune(const Arguments& arguments);
ExitCode run_verify(const Arguments& arguments);
ExitCode run_inference(const Arguments& arguments);
ExitCode run_compile(const Arguments& arguments);
ExitCode run_compile_sweep(const Arguments& arguments);
ExitCode run_plan(const Arguments& arguments);
ExitCode run_max_batch(const Arguments& arguments);
ExitCode run_fit(const Arguments& arguments);
ExitCode run_doctor(const Arguments& arguments);
ExitCode run_profile(const Arguments& arguments);
ExitCode run_diff(const Arguments& arguments);
ExitCode run_report_diff(const Arguments& arguments);
ExitCode run_massif(const Arguments& arguments);

}  // namespace tandem
