#include "integration/importers/model_file.h"

#include "integration/importers/onnx_file.h"
#include "integration/importers/tdm_file.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/session.h"
#include "runtime/text.h"

namespace tandem::imported {
namespace {

namespace fs = std::filesystem;

bool is_tdm(const fs::path& path) {
  return has_tdm_mark(MappedFile(path).bytes()) || lowered(path.extension().string()) == ".tdm";
}

auto naming(const fs::path& path, auto&& read) try {
  return read();
} catch (const InputError& error) {
  fail("{}: {}", path.string(), error.what());
}

}  // namespace

AlgorithmChoices ModelFile::choices_for(Device device) const {
  if (!record || record->choices.empty()) return {};
  if (record->tuned_on == tuning_ground(device)) return record->choices;
  notice("the model was tuned on {}, so its results do not hold here", one_line(record->tuned_on));
  return {};
}

std::string tuning_ground(Device device) {
  const std::string hardware = device.backend().hardware();
  return target_of(device).uses_host_threads
             ? fmt::format("{}, {} threads", hardware, cpu_threads())
             : hardware;
}

ModelFile open_model(const fs::path& path, const IsStored& as_first_version) {
  const bool is_ours = is_tdm(path);
  return naming(path, [&] {
    return is_ours ? read_tdm(path, as_first_version != nullptr)
                   : ModelFile{std::make_shared<Network>(read_onnx(path, as_first_version))};
  });
}

std::optional<CompileRecord> read_compile_record(const fs::path& path) {
  if (!is_tdm(path)) return std::nullopt;
  return naming(path, [&] { return read_tdm_record(path); });
}

}  // namespace tandem::imported
