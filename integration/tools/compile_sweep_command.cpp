#include <fmt/ranges.h>

#include <algorithm>

#include "integration/harness/compile_log.h"
#include "integration/importers/model_file.h"
#include "integration/io/flag_values.h"
#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/tools/table.h"
#include "runtime/text.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using Cells = std::vector<CompileCell>;

// Moves the --input-shape flags that name the model's inputs out of `unused`.
void add_input_shapes(const TrainOptions& options, CompileCell& cell,
                      imported::NamedShapes& unused) try {
  const imported::ModelFile file = imported::open_model(cell.model);
  for (const imported::Input& input : file.network->inputs) {
    const auto given = options.input_shapes.find(file.network->names[input.value]);
    if (given == options.input_shapes.end()) continue;
    cell.flags.push_back(
        fmt::format("--input-shape={}={}", given->first, fmt::join(given->second, ",")));
    unused.erase(given->first);
  }
} catch (const InputError&) {
  // Its compiles will say what is wrong with it, and any of the names may be its own.
  unused.clear();
}

Cells plan_cells(const Arguments& arguments) {
  const CompileSweepOptions& own = arguments.compile_sweep;
  if (own.models.empty())
    fail("--models is missing: give files or built-in names, with commas between");
  TrainOptions options = arguments.options;
  imported::NamedShapes unused = options.input_shapes;
  Cells cells;
  for (const std::string& model : own.models) {
    options.model = model;
    CompileCell cell{.model = model, .flags = arguments.workload_flags};
    if (options.model_file().empty()) {
      if (!options.has_batch_size) cell.flags.emplace_back("--batch-size=1");
    } else {
      std::error_code error;
      cell.model_bytes = static_cast<int64_t>(fs::file_size(model, error));
      if (!options.input_shapes.empty()) add_input_shapes(options, cell, unused);
    }
    for (const UnitGrid& grid : grids_of(own.units)) {
      cell.split = grid;
      for (const bool is_fused : {true, false}) {
        cell.is_fused = is_fused;
        cells.push_back(cell);
      }
    }
  }
  if (!unused.empty()) fail("--input-shape: no model has an input {:?}", unused.begin()->first);
  return cells;
}

std::string name_of(const CompileCell& cell) {
  return fmt::format("{} {}", cell.split, cell.is_fused ? "fused" : "unfused");
}

void give_as_json(const Cells& cells, const CompileSweepOptions& own, const fs::path& log) {
  Json failures = Json::array();
  for (const CompileCell& cell : cells) {
    if (!cell.is_ok()) failures.push_back(Json::parse(format_cell(cell)));
  }
  Json best = Json::array();
  for (const std::string& model : own.models) {
    if (const CompileCell* cell = best_cell(cells, model, own.flops_per_byte))
      best.push_back(Json::parse(format_cell(*cell)));
  }
  give_versioned({{"log", log.string()},
                  {"compiles", cells.size()},
                  {"succeeded", cells.size() - failures.size()},
                  {"failures", failures},
                  {"best", best}});
}

// A model that cannot be read fails alike every time, and gets one entry.
void print_failures(const Cells& cells) {
  std::map<std::pair<std::string, std::string>, std::vector<std::string>> groups;
  for (const CompileCell& cell : cells) {
    if (!cell.is_ok()) groups[{cell.model, cell.message}].push_back(name_of(cell));
  }
  for (const auto& [key, names] : groups) {
    say("\nFailed: {}, {}{}\n", one_line(key.first), names[0],
        names.size() > 1 ? fmt::format(" and {} more", names.size() - 1) : "");
    for (const std::string_view line : split_list(key.second, '\n'))
      say("  {}\n", one_line(std::string(line)));
  }
}

void print_as_text(const Cells& cells, const CompileSweepOptions& own, const fs::path& log) {
  say("{} of {} compiles for {} units succeeded. {} has them all.\n",
      std::ranges::count_if(cells, &CompileCell::is_ok), cells.size(), own.units,
      one_line(log.string()));
  print_failures(cells);
  Table table({{"model", kLeft},
               {"succeeded"},
               {"best split", kLeft},
               {"busiest MFLOP"},
               {"its bytes"},
               {"halo"},
               {"imbalance"},
               {"kernels"}});
  for (const std::string& model : own.models) {
    const auto succeeded = std::ranges::count_if(
        cells, [&](const CompileCell& cell) { return cell.model == model && cell.is_ok(); });
    std::vector row{model, fmt::format("{}/{}", succeeded, cells.size() / own.models.size())};
    if (const CompileCell* best = best_cell(cells, model, own.flops_per_byte)) {
      row.insert(row.end(),
                 {name_of(*best), figure(1e-6 * static_cast<double>(best->busiest.flops)),
                  format_bytes(best->busiest.bytes), percent(best->halo_overhead),
                  percent(best->imbalance), fmt::to_string(best->kernels)});
    }
    table.add_row(std::move(row));
  }
  say("\nThe best split has the least FLOPs + {:g} x bytes on its busiest unit.\n{}",
      own.flops_per_byte, table.format());
}

}  // namespace

ExitCode run_compile_sweep(const Arguments& arguments) {
  const CompileSweepOptions& own = arguments.compile_sweep;
  Cells cells = plan_cells(arguments);
  CompileLog log(arguments.output.empty() ? fs::path(fmt::format("compile-sweep-{}", own.units))
                                          : arguments.output);
  if (!own.resumes && !log.cells().empty()) {
    fail(
        "{} has the results of an earlier sweep: give --resume to go on with it, or another folder "
        "with -o",
        log.path().string());
  }
  for (CompileCell& cell : cells) {
    if (const CompileCell* known = log.find(cell); known != nullptr && known->is_ok())
      cell = *known;
  }
  auto done = std::ranges::count_if(cells, &CompileCell::is_ok);
  if (done > 0) print_status("{} compiles are done already\n", done);
  compile_cells(cells, cpu_threads(), own.timeout_seconds, [&](const CompileCell& cell) {
    log.add(cell);
    print_status("{}/{} {} {}: {}, {:.1f} s\n", ++done, cells.size(), one_line(cell.model),
                 name_of(cell), cell.status, cell.seconds);
  });
  give_as_json(cells, own, log.path());
  print_as_text(cells, own, log.path());
  return std::ranges::all_of(cells, &CompileCell::is_ok) ? ExitCode::kDone : ExitCode::kFailed;
}

}  // namespace tandem
