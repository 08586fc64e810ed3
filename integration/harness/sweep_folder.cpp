#include "integration/harness/sweep_folder.h"

#include <fcntl.h>
#include <sys/file.h>

#include "integration/harness/sweep_views.h"
#include "profiler/files/json.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {

// These names are the keys of sweep.json, so they must not change.
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Measurement, status, reason, exit_code, seconds, training_ips,
                                   inference_ips, images_per_step, peak_bytes, peak_resident_bytes,
                                   saved_activation_bytes, kernels, startup_seconds, caches,
                                   threads, is_oversubscribed, has_images, timed_seconds, round,
                                   training_turns, inference_turns)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cell, label, mode, batch_size, ranks, flags, runs)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Sweep, model, flags, length_flags, repeats, warm_up_epochs,
                                   runs_debug_tools, cells, duration_seconds)

namespace {

namespace fs = std::filesystem;
using profiler::Json;

constexpr int kVersion = 1;
constexpr const char* kState = "sweep.json";

void make_folder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) fail("cannot make the folder {}: {}", path.string(), error.message());
}

// Version 1 may lack the keys about turns, and each run then counts as one that ran alone.
void add_optional_keys(Json& state) {
  state.emplace("duration_seconds", 0);
  const Json usual = Measurement();
  for (Json& cell : state.at("cells")) {
    for (Json& run : cell.at("runs")) {
      for (const char* key :
           {"has_images", "timed_seconds", "round", "training_turns", "inference_turns"})
        run.emplace(key, usual[key]);
    }
  }
}

bool is_sound(const Sweep& sweep) {
  const auto is_sound_cell = [&](const Cell& cell) {
    return cell.label.find('/') == std::string::npos && cell.ranks > 0 &&
           sweep.runs_left(cell) >= 0;
  };
  return sweep.repeats > 0 && sweep.warm_up_epochs >= 0 && !sweep.cells.empty() &&
         std::ranges::all_of(sweep.cells, is_sound_cell);
}

}  // namespace

FileDescriptor claim_folder(const fs::path& path) {
  make_folder(path);
  FileDescriptor lock(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
    fail("another sweep is at work in {}", path.string());
  return lock;
}

SweepFolder::SweepFolder(fs::path path) : path_(std::move(path)), lock_(claim_folder(path_)) {
  for (const char* part : {"runs", "profiles"}) make_folder(path_ / part);
}

fs::path SweepFolder::file_of_run(const Cell& cell, size_t run, std::string_view extension) {
  return fmt::format("runs/{}.{}.{}", cell.name(), run, extension);
}

fs::path SweepFolder::profile_of(const Cell& cell, std::string_view extension) {
  return fmt::format("profiles/{}.{}", cell.name(), extension);
}

fs::path SweepFolder::diff_of(const Cell& cell) { return profile_of(cell, "diff.html"); }

bool SweepFolder::has_results() const {
  return std::ranges::any_of(std::array{kState, "results.jsonl", "summary.json", "report.html"},
                             [&](const char* name) { return fs::exists(path_ / name); });
}

std::optional<Sweep> SweepFolder::load() const try {
  if (!fs::exists(path_ / kState)) return std::nullopt;
  Json state = profiler::read_json(path_ / kState);
  if (const int version = state.at("format_version"); version != kVersion) {
    fail("{} is of version {}, and this Tandem reads version {}", (path_ / kState).string(),
         version, kVersion);
  }
  add_optional_keys(state);
  auto sweep = state.get<Sweep>();
  if (!is_sound(sweep))
    fail("{} is damaged: its cells and repeats do not fit", (path_ / kState).string());
  return sweep;
} catch (const Json::exception& error) {
  fail("{} is damaged: {}", (path_ / kState).string(), error.what());
}

void SweepFolder::save(const Sweep& sweep) const {
  Json state = sweep;
  state["format_version"] = kVersion;
  write_file(path_ / kState, profiler::dump_json(state) + "\n");
  const std::vector<CellResult> results = summarize_sweep(sweep);
  write_file(path_ / "results.jsonl", format_result_lines(sweep, results));
  write_file(path_ / "summary.json", format_summary(sweep, results));
  write_file(path_ / "report.html", format_sweep_page(sweep, results));
}

}  // namespace tandem
