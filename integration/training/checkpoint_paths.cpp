#include "integration/training/checkpoint_paths.h"

#include "integration/training/checkpoint.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/session.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

bool is_resumed(const fs::path& path, const TrainOptions& options) {
  std::error_code error;
  return fs::equivalent(path, options.resume, error);
}

// A stream has no folder of its own to write in.
fs::path beside_weights(const TrainOptions& options) {
  if (options.save.empty() || options.save == "/dev/null" || options.only_inference) return {};
  fs::path path = is_stream(options.save) ? options.save.filename() : options.save;
  return path += ".checkpoint";
}

}  // namespace

void spare_checkpoints(const TrainOptions& options) {
  if (is_checkpoint(options.save))
    fail("--save {} would replace a checkpoint: give it another path", options.save.string());
  const fs::path& path = options.checkpoint;
  if (!options.overwrite && !is_resumed(path, options) && is_checkpoint(path)) {
    fail(
        "--checkpoint {0} would replace the checkpoint of an earlier run: give --resume {0} to "
        "continue that run, or --overwrite to replace it",
        path.string());
  }
  if (const fs::path left = beside_weights(options);
      options.resume.empty() && is_checkpoint(left) && left != path) {
    notice("this run starts anew. To continue the one that left {0}, give --resume {0}",
           left.string());
  }
}

fs::path unfinished_checkpoint(const TrainOptions& options) {
  if (!options.checkpoint.empty()) return options.checkpoint;
  const fs::path first = beside_weights(options);
  fs::path path = first;
  std::error_code error;
  for (int number = 2; fs::exists(path, error) && !is_resumed(path, options); ++number)
    path = fmt::format("{}.{}", first.string(), number);
  return path;
}

}  // namespace tandem
