#include "integration/training/output_paths.h"

#include <unistd.h>

#include <array>
#include <vector>

#include "integration/importers/onnx_file.h"
#include "integration/importers/tdm_file.h"
#include "integration/training/checkpoint.h"
#include "integration/training/output_names.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

struct FlagPath {
  std::string_view flag;
  fs::path path;
};

// The format of --output depends on the command.
constexpr auto kFormatsByFlag = std::to_array<std::pair<std::string_view, FileFormat>>({
    {"--save", FileFormat::kWeights},
    {"--checkpoint", FileFormat::kSafetensors},
    {"--save-logits", FileFormat::kSafetensors},
    {"--report", FileFormat::kJson},
    {"--dump-prof", FileFormat::kJson},
    {"--dump-trace", FileFormat::kJson},
    {"--html", FileFormat::kHtml},
});

bool is_same_file(const fs::path& a, const fs::path& b) {
  std::error_code error;
  return fs::equivalent(a, b, error) || follow_links(a) == follow_links(b);
}

// A report starts with a JSON object, and so does a safetensors file after its length.
// Massif's file starts with "desc:".
bool looks_like_our_output(const fs::path& path) {
  const MappedFile file(path);
  const std::string_view bytes = file.bytes();
  return bytes.empty() || bytes.starts_with("{\n") || bytes.starts_with("{\"format_version\"") ||
         (bytes.size() > 8 && bytes.substr(8).starts_with("{\"")) ||
         imported::has_tdm_mark(bytes) || bytes.starts_with("desc: ");
}

bool is_part_of_data(const fs::path& path, const fs::path& data) {
  std::error_code error;
  if (!fs::is_directory(data, error) || !fs::is_regular_file(path, error)) return false;
  for (fs::path folder = follow_links(path); folder.has_relative_path();) {
    folder = folder.parent_path();
    if (fs::equivalent(folder, data, error)) return !looks_like_our_output(path);
  }
  return false;
}

void check_output(const FlagPath& output, const std::vector<FlagPath>& others) {
  const auto refuse = [&](std::string_view victim) {
    fail("{} {} would replace {}: give it another path", output.flag, output.path.string(), victim);
  };
  std::error_code error;
  // Nothing is lost in a device or a pipe, and opening a pipe to try it would end its reader.
  const bool is_kept = !fs::is_other(output.path, error);
  for (const auto& [flag, path] : is_kept ? others : std::vector<FlagPath>()) {
    if (path.empty() || (output.flag == "--checkpoint" && flag == "--resume")) continue;
    if (is_same_file(output.path, path)) refuse(fmt::format("the file of {}", flag));
    // The folder of -o may be that of the results which it plots.
    if (output.flag != "-o" && is_part_of_data(output.path, path))
      refuse(fmt::format("a file of {}", flag));
  }
  if (is_kept && output.flag != "--checkpoint" && output.flag != "--save" &&
      is_checkpoint(output.path))
    refuse("a checkpoint");
  for (const auto& [flag, format] : kFormatsByFlag) {
    if (flag == output.flag) check_output_name(flag, output.path, format);
  }
  if (is_kept) const AtomicFile never_committed(output.path);
}

std::vector<FlagPath> inputs_of(const TrainOptions& options) {
  std::vector<FlagPath> inputs{{"--model", options.model_file()},
                               {"--data", options.data},
                               {"--val-data", options.validation_data},
                               {"--weights", options.weights},
                               {"--resume", options.resume}};
  for (fs::path& file : imported::external_data_files(options.model_file()))
    inputs.push_back({"the model's external data", std::move(file)});
  return inputs;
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
  if (path.empty()) return;
  std::vector<FlagPath> taken;
  taken.reserve(inputs.size());
  for (const fs::path& input : inputs) taken.push_back({"an input", input});
  check_output({flag, path}, taken);
}

std::vector<fs::path> input_files(const TrainOptions& options) {
  std::vector<fs::path> files;
  for (FlagPath& input : inputs_of(options)) files.push_back(std::move(input.path));
  return files;
}

void check_output_paths(const TrainOptions& options) {
  std::vector<FlagPath> taken = inputs_of(options);
  for (const FlagPath& output : {FlagPath{"--save", options.save},
                                 {"--checkpoint", options.checkpoint},
                                 {"--report", options.report},
                                 {"--save-logits", options.save_logits},
                                 {"--dump-prof", options.profile},
                                 {"--dump-trace", options.trace}}) {
    if (output.path.empty()) continue;
    check_output(output, taken);
    // Several outputs may follow each other into one stream.
    if (!is_stream(output.path)) taken.push_back(output);
  }
  if (!options.compile.dump_ir.empty()) make_writable_folder(options.compile.dump_ir);
}

}  // namespace tandem
