#include <cstdio>

#include "integration/command/commands.h"
#include "integration/command/outputs.h"
#include "integration/command/signals.h"
#include "runtime/affinity.h"
#include "runtime/error.h"

namespace tandem {
namespace {

ExitCode run(const Arguments& arguments) {
  switch (arguments.command) {
    case Command::kCompare:
      return run_compare(arguments);
    case Command::kSweep:
      return run_sweep(arguments);
    case Command::kTune:
      return run_tune(arguments);
    case Command::kVerify:
      return run_verify(arguments);
    case Command::kCompile:
      return run_compile(arguments);
    case Command::kCompileSweep:
      return run_compile_sweep(arguments);
    case Command::kRun:
      return run_inference(arguments);
    case Command::kPlan:
      return run_plan(arguments);
    case Command::kMaxBatch:
      return run_max_batch(arguments);
    case Command::kFit:
      return run_fit(arguments);
    case Command::kDoctor:
      return run_doctor(arguments);
    case Command::kProfile:
      return run_profile(arguments);
    case Command::kDiff:
      return run_diff(arguments);
    case Command::kMassif:
      return run_massif(arguments);
    case Command::kTrain:
      break;
  }
  return run_train(arguments);
}

ExitCode run_and_catch(int argc, char** argv) try {
  const std::optional<Arguments> arguments = parse_arguments({argv, argv + argc});
  if (arguments) prepare_outputs(*arguments);
  const ExitCode code = arguments ? run(*arguments) : ExitCode::kDone;
  std::fflush(stdout);
  if (std::ferror(stdout) != 0 && code == ExitCode::kDone) {
    fail<Error>("cannot write the results to stdout");
  }
  return code;
} catch (...) {
  const auto [code, message] = current_failure();
  std::fprintf(stderr, "%s%s%s", code == ExitCode::kInterrupted ? "" : "error: ", message.c_str(),
               message.ends_with('\n') ? "" : "\n");
  return code;
}

}  // namespace
}  // namespace tandem

int main(int argc, char** argv) {
  tandem::handle_signals();
  tandem::unbind_new_threads();
  return static_cast<int>(tandem::run_and_catch(argc, argv));
}
