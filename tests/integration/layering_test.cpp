// Holds the folders to the order in docs/architecture.md.
#include <gmock/gmock.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <map>
#include <optional>
#include <set>

#include "runtime/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

const fs::path kRoot = TANDEM_SOURCE_DIR;

const std::map<std::string, std::set<std::string>> kMayInclude{
    {"runtime", {"runtime"}},
    {"ops", {"runtime", "ops"}},
    {"graph", {"runtime", "ops", "graph"}},
    {"jit", {"runtime", "ops", "jit"}},
    {"profiler", {"runtime", "ops", "graph", "profiler"}},
    {"integration", {"runtime", "ops", "graph", "jit", "profiler", "integration"}},
};

// A subfolder may include those of its own tier, and of the tiers before it. The files at a
// folder's top are common to its subfolders, or tie them together.
using Tiers = std::vector<std::set<std::string>>;
const std::map<std::string, Tiers> kSubfolders{
    {"runtime", {{"collectives"}, {"swap"}, {"cuda"}}},
    // The tape calls ordinary ops.
    {"ops",
     {{"codes"},
      {"loops"},
      {"core", "defs"},
      {"kernels"},
      {"reference"},
      {"cpu"},
      {"cuda"},
      {"tuning"}}},
    {"graph",
     {{"ir"}, {"memory"}, {"passes"}, {"fusion"}, {"split"}, {"saving"}, {"run"}, {"compile"}}},
    {"jit", {{"core"}, {"cpu"}, {"gpu"}}},
    {"profiler", {{"analysis"}, {"recording"}, {"files"}, {"views"}, {"charts"}, {"cost_model"}}},
    {"integration",
     {{"io"},
      {"process"},
      {"nn"},
      {"optim"},
      {"api"},
      {"data"},
      {"distributed"},
      {"importers"},
      {"training"},
      {"verify"},
      {"harness"},
      {"tools"},
      {"command", "python"}}},
};

// From the root.
std::vector<fs::path> sources() {
  std::vector<fs::path> files;
  for (const auto& [folder, allowed] : kMayInclude) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(kRoot / folder)) {
      const fs::path& file = entry.path();
      if (file.extension() == ".h" || file.extension() == ".cpp")
        files.push_back(file.lexically_relative(kRoot));
    }
  }
  EXPECT_GT(files.size(), 300);
  return files;
}

// Empty at a folder's top, and for an installed header.
std::optional<size_t> tier_of(const fs::path& file) {
  const std::vector<std::string> parts(file.begin(), file.end());
  if (parts.size() < 3 || parts[1] == "include") return std::nullopt;
  const Tiers& tiers = kSubfolders.at(parts[0]);
  const auto found =
      std::ranges::find_if(tiers, [&](const auto& tier) { return tier.contains(parts[1]); });
  EXPECT_NE(found, tiers.end()) << file << " is in a subfolder that has no tier";
  return found - tiers.begin();
}

// What stands between the quotes or brackets of each include.
std::vector<std::string> includes_of(const fs::path& file) {
  std::vector<std::string> names;
  std::ifstream in(kRoot / file);
  constexpr std::string_view kStart = "#include ";
  for (std::string line; std::getline(in, line);) {
    if (!line.starts_with(kStart)) continue;
    names.push_back(
        line.substr(kStart.size(), line.find_first_of("\">", kStart.size() + 1) - kStart.size()));
  }
  return names;
}

std::string folder_of(const fs::path& header) {
  for (const auto& [folder, allowed] : kMayInclude) {
    if (fs::exists(kRoot / folder / "include" / header)) return folder;
  }
  return *header.begin();
}

TEST(Layering, EachFolderIncludesOnlyThoseBelowIt) {
  for (const fs::path& file : sources()) {
    const std::string folder = *file.begin();
    const std::optional<size_t> tier = tier_of(file);
    for (const std::string& include : includes_of(file)) {
      const std::string name = include.substr(1);
      // The package's test builds the command against an installation.
      if (include[0] == '"' && !file.string().starts_with("integration/command/")) {
        EXPECT_THAT(kMayInclude.at(folder), testing::Contains(folder_of(name)))
            << file << " " << name;
      }
      if (tier && name.starts_with(folder + "/")) {
        EXPECT_LE(tier_of(name).value_or(0), *tier) << file << " " << name;
      }
      // Installed headers need only each other and the standard library.
      if (file.parent_path().filename() == "tandem") {
        EXPECT_TRUE(name.starts_with("tandem/") || name.find('.') == std::string::npos)
            << file << " " << name;
      }
    }
  }
}

TEST(Layering, OnlyTheBackEndsNameAKindOfDevice) {
  const std::array kBackEnds{"runtime/cuda/",
                             "runtime/host_backend.cpp",
                             "runtime/device_names.cpp",
                             "ops/all_kernels.cpp",
                             "ops/cpu/",
                             "ops/cuda/",
                             "ops/reference/",
                             "jit/"};
  for (const fs::path& file : sources()) {
    const auto holds = [&](const char* place) { return file.string().starts_with(place); };
    if (std::ranges::any_of(kBackEnds, holds)) continue;
    const MappedFile text(kRoot / file);
    for (const char* question : {"DeviceKind::", "== Device()", "!= Device()", "has_gpu(",
                                 "(\"cuda\"", "(\"cuda:\"", "== \"cuda", "== \"cpu"})
      EXPECT_EQ(text.bytes().find(question), std::string_view::npos) << file << " " << question;
  }
}

TEST(Layering, OnlyTheCommandPrintsExitsOrHandlesSignals) {
  // A forked child that cannot start its program, and what Leptonica says to other callers.
  const std::set<std::pair<std::string, std::string>> kExcused{
      {"integration/process/child_process.cpp", "_exit("},
      {"integration/data/decoding/pix.cpp", "stderr)"}};
  for (const fs::path& file : sources()) {
    if (file.string().starts_with("integration/command/")) continue;
    const MappedFile text(kRoot / file);
    for (const char* call :
         {"fmt::print", "std::cout", "std::cerr", " printf(", "::printf(", "(stderr", "stderr)",
          "(stdout", "stdout)", "_exit(", "std::exit(", "sigaction(", "signal(SIG"}) {
      if (kExcused.contains({file.string(), call})) continue;
      EXPECT_EQ(text.bytes().find(call), std::string_view::npos) << file << " " << call;
    }
  }
}

}  // namespace
}  // namespace tandem
