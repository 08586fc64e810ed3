#include "integration/harness/compile_log.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <ranges>

#include "integration/harness/sweep_folder.h"
#include "integration/importers/tdm_file.h"
#include "profiler/files/json.h"
#include "runtime/error.h"
#include "runtime/files.h"

namespace tandem {
namespace {

using profiler::Json;

constexpr int kVersion = 1;

// A report of `tandem compile` and a line of the log have these keys in common.
void read_figures(const Json& whole, const Json& split, CompileCell& cell) {
  cell.kernels = whole.at("kernels_per_step");
  cell.planned_bytes = whole.at("planned_bytes");
  cell.busiest = {split.at("busiest_flops"), split.at("busiest_bytes")};
  cell.halo_overhead = split.at("halo_overhead");
  cell.imbalance = split.at("imbalance");
}

CompileCell parse_cell(std::string_view text, const std::string& place) try {
  const Json line = profiler::parse_json(text, place);
  if (const int version = line.at("format_version"); version != kVersion) {
    fail("{} is of version {}, and this Tandem reads version {}", place, version, kVersion);
  }
  const Json& split = line.at("split");
  CompileCell cell{.model = line.at("model"),
                   .model_bytes = line.at("model_bytes"),
                   .flags = line.at("flags"),
                   .split = {split.at(0), split.at(1), split.at(2)},
                   .is_fused = line.at("fused"),
                   .status = line.at("status"),
                   .message = line.value("message", ""),
                   .seconds = line.at("seconds")};
  if (line.contains("model_checksum"))
    cell.model_checksum = line.at("model_checksum").get<uint32_t>();
  if (cell.is_ok()) read_figures(line, line, cell);
  return cell;
} catch (const Json::exception& error) {
  fail("{} is damaged: {}", place, error.what());
}

}  // namespace

CompileLog::CompileLog(const std::filesystem::path& folder)
    : path_(folder / "compiles.jsonl"), lock_(claim_folder(folder)) {
  if (!std::filesystem::exists(path_)) return;
  const MappedFile file(path_);
  int64_t number = 0;
  for (const auto part : std::views::split(file.bytes(), '\n')) {
    const std::string_view line(part.begin(), part.end());
    ++number;
    if (line.find_first_not_of(" \t\r") == std::string_view::npos) continue;
    cells_.push_back(parse_cell(line, fmt::format("line {} of {}", number, path_.string())));
    lines_.push_back(format_cell(cells_.back()));
  }
}

std::optional<uint32_t> CompileLog::checksum_of_model(const CompileCell& cell) try {
  if (cell.model_bytes <= 0) return std::nullopt;
  if (!checksums_.contains(cell.model))
    checksums_.emplace(cell.model, imported::checksum(MappedFile(cell.model).bytes()));
  return checksums_.at(cell.model);
} catch (const InputError&) {
  // The cell's own compile says what is wrong with the file.
  return std::nullopt;
}

const CompileCell* CompileLog::find(const CompileCell& wanted) {
  const auto key = [](const CompileCell& cell) {
    return std::tie(cell.split, cell.is_fused, cell.model, cell.model_bytes, cell.flags);
  };
  const auto found = std::ranges::find_if(cells_, [&](const CompileCell& cell) {
    return key(cell) == key(wanted) &&
           (!cell.model_checksum || cell.model_checksum == checksum_of_model(wanted));
  });
  return found == cells_.end() ? nullptr : &*found;
}

void CompileLog::add(CompileCell cell) {
  cell.model_checksum = checksum_of_model(cell);
  const CompileCell* earlier = find(cell);
  const size_t place = earlier != nullptr ? earlier - cells_.data() : cells_.size();
  cells_.resize(std::max(cells_.size(), place + 1));
  lines_.resize(cells_.size());
  lines_[place] = format_cell(cell);
  cells_[place] = std::move(cell);
  write_file(path_, fmt::format("{}\n", fmt::join(lines_, "\n")));
}

std::string format_cell(const CompileCell& cell) {
  Json line{{"format_version", kVersion},
            {"model", cell.model},
            {"model_bytes", cell.model_bytes},
            {"flags", cell.flags},
            {"split", {cell.split.channels, cell.split.rows, cell.split.columns}},
            {"fused", cell.is_fused},
            {"status", cell.status},
            {"seconds", cell.seconds}};
  if (cell.model_checksum) line["model_checksum"] = *cell.model_checksum;
  line.update(!cell.is_ok() ? Json{{"message", cell.message}}
                            : Json{{"kernels_per_step", cell.kernels},
                                   {"planned_bytes", cell.planned_bytes},
                                   {"busiest_flops", cell.busiest.flops},
                                   {"busiest_bytes", cell.busiest.bytes},
                                   {"halo_overhead", cell.halo_overhead},
                                   {"imbalance", cell.imbalance}});
  return profiler::dump_json(line);
}

void take_compile_report(std::string_view report, CompileCell& cell) {
  const Json whole = profiler::parse_json(report, "the compile's report");
  read_figures(whole, whole.at("split"), cell);
  cell.status = "ok";
}

}  // namespace tandem
