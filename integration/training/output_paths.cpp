#include "integration/training/output_paths.h"

#include <unistd.h>

#include <vector>

#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

struct FlagPath {
  std::string_view flag;
  fs::path path;
};

fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path result = fs::weakly_canonical(fs::absolute(path, error), error);
  return error ? path : result;
}

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error) || resolved(a) == resolved(b);
}

// A report starts with a JSON object, and so does a safetensors file after its length.
bool looks_like_our_output(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  return bytes.empty() || bytes.starts_with("{\n") || bytes.starts_with("{\"format_version\"") ||
         (bytes.size() > 8 && bytes.substr(8).starts_with("{\""));
}

bool is_part_of_data(const fs::path& path, const fs::path& data) {
  std::error_code error;
  if (!fs::is_directory(data, error) || !fs::is_regular_file(path, error)) return false;
  for (fs::path folder = resolved(path); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (fs::equivalent(folder, data, error)) return !looks_like_our_output(path);
  }
  return false;
}

void check_output(const FlagPath& output, const std::vector<FlagPath>& others) {
  for (const FlagPath& other : others) {
    if (other.path.empty() || (output.flag == "--checkpoint" && other.flag == "--resume")) continue;
    if (is_same_file(output.path, other.path)) {
      fail("{} {} would replace the file of {}: give it another path", output.flag,
           output.path.string(), other.flag);
    }
  }
  const AtomicFile never_committed(output.path);
}

void make_writable_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (!error && access(path.c_str(), W_OK) != 0) error.assign(errno, std::generic_category());
  if (error) fail("cannot write into the --dump-ir folder {}: {}", path.string(), error.message());
}

}  // namespace

void check_output_path(std::string_view flag, const fs::path& path,
                       const std::vector<fs::path>& inputs) {
  std::error_code error;
  if (path.empty() || fs::is_other(path, error)) return;
  std::vector<FlagPath> taken;
  taken.reserve(inputs.size());
  for (const fs::path& input : inputs) taken.push_back({"an input", input});
  check_output({flag, path}, taken);
}

std::vector<fs::path> input_files(const TrainOptions& options) {
  return {options.model_file(), options.data, options.weights};
}

void check_output_paths(const TrainOptions& options) {
  std::vector<FlagPath> taken{{"--model", options.model_file()},
                              {"--data", options.data},
                              {"--weights", options.weights},
                              {"--resume", options.resume}};
  for (const FlagPath& output : {FlagPath{"--save", options.save},
                                 {"--checkpoint", options.checkpoint},
                                 {"--report", options.report},
                                 {"--save-logits", options.save_logits},
                                 {"--dump-prof", options.profile},
                                 {"--dump-trace", options.trace}}) {
    std::error_code error;
    // Nothing is lost in a device or a pipe, and opening a pipe to try it would end its reader.
    if (output.path.empty() || fs::is_other(output.path, error)) continue;
    if (is_part_of_data(output.path, options.data)) {
      fail("{} {} would replace a file of --data: give it another path", output.flag,
           output.path.string());
    }
    check_output(output, taken);
    taken.push_back(output);
  }
  if (!options.compile.dump_ir.empty()) make_writable_folder(options.compile.dump_ir);
}

}  // namespace tandem
