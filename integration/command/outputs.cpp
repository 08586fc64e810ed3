#include "integration/command/outputs.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdio>

#include "integration/training/output_names.h"
#include "integration/training/output_paths.h"
#include "runtime/error.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

std::optional<FileFormat> format_of_output(Command command) {
  if (command == Command::kRun) return FileFormat::kSafetensors;
  if (command == Command::kCompile) return FileFormat::kTdm;
  if (command == Command::kMassif) return FileFormat::kMassif;
  return std::nullopt;
}

// A terminal or /dev/null keeps no bytes, so text cannot spoil them.
bool is_kept_by_stdout(const fs::path& path) {
  struct stat file{};
  struct stat out{};
  return stat(path.c_str(), &file) == 0 && fstat(STDOUT_FILENO, &out) == 0 &&
         !S_ISCHR(out.st_mode) && file.st_dev == out.st_dev && file.st_ino == out.st_ino;
}

}  // namespace

void prepare_outputs(const Arguments& arguments) {
  const TrainOptions& options = arguments.options;
  std::vector<fs::path> binaries{options.save, options.checkpoint, options.save_logits};
  if (const std::optional<FileFormat> format = format_of_output(arguments.command);
      format && !arguments.output.empty()) {
    std::vector<fs::path> inputs = input_files(options);
    inputs.push_back(arguments.input);
    check_output_path("--output", arguments.output, inputs);
    check_output_name("--output", arguments.output, *format);
    binaries.push_back(arguments.output);
  }
  const int64_t on_stdout = std::ranges::count_if(binaries, is_kept_by_stdout);
  if (on_stdout == 0) return;
  if (on_stdout > 1 || arguments.json || is_kept_by_stdout(options.report) ||
      is_kept_by_stdout(options.profile) || is_kept_by_stdout(options.trace)) {
    fail(
        "a file that goes to stdout must be alone there: give the other output a path, and leave "
        "out --json");
  }
  // The C library allows this. The descriptor stays, for the file and for child processes.
  stdout = stderr;
}

}  // namespace tandem
