#include "integration/command/model_flags.h"

#include <algorithm>

#include "integration/importers/model_file.h"
#include "runtime/text.h"

namespace tandem {
namespace {

// Such as "1,3,416,416" or "1x3x416x416".
Shape parse_sizes(std::string_view text, int64_t most) {
  std::string list = lowered(text);
  std::ranges::replace(list, 'x', ',');
  Shape sizes;
  for (const std::string_view item : split_list(list))
    sizes.push_back(parse_integer(item, 1, most));
  imported::count_elements(sizes);
  return sizes;
}

}  // namespace

void add_input_shape_flag(const FlagGroup& flags, TrainOptions& options) {
  flags.repeated(
      "--input-shape", "NAME=N,...", "Sizes an input of a model file; give it once for each",
      [&](const std::string& text) {
        const size_t mark = text.rfind('=');
        if (mark == std::string::npos)
          fail("expected a name and its sizes, such as images=1,3,416,416, not {:?}", text);
        options.input_shapes[text.substr(0, mark)] = parse_sizes(text.substr(mark + 1), kMaxCount);
      });
}

void add_split_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  flags.boolean("--fuse", "Level 3, or else at most 2 (by the mode; for compile, yes)",
                &mode.fuses);
  flags.text("--split", "OC,OH,OW", "Share each convolution and matrix product among so many units",
             [&](const std::string& text) {
               const Shape sides = parse_sizes(text, UnitGrid::kMostUnits);
               if (sides.size() != 3)
                 fail("expected three counts, for channels, rows and columns, not {:?}", text);
               options.split = {sides[0], sides[1], sides[2]};
               if (options.split->units() > UnitGrid::kMostUnits) {
                 fail("that is {} units, and the limit is {}", options.split->units(),
                      UnitGrid::kMostUnits);
               }
             });
}

void add_compile_sweep_flags(const FlagGroup& flags, CompileSweepOptions& sweep) {
  flags.repeated("--models", "A,B,...", "Files or built-in names", [&](const std::string& list) {
    for (const std::string_view model : split_list(list)) {
      if (!model.empty() && std::ranges::count(sweep.models, model) == 0)
        sweep.models.emplace_back(model);
    }
  });
  flags.integer("--units", "The compute units (216)", &sweep.units, 1, UnitGrid::kMostUnits);
  flags.number("--flops-per-byte",
               "What a unit's byte of traffic costs, for ranking the splits (10)",
               &sweep.flops_per_byte);
  flags.text("--cell-timeout", "TIME", "For one compile (10 min)",
             [&](const std::string& time) { sweep.timeout_seconds = parse_seconds(time); });
  flags.boolean("--resume", "Go on with the sweep in the folder of -o", &sweep.resumes);
}

void take_defaults_from_model(ModeFlags& mode, TrainOptions& options) {
  const auto take_batch = [&](int64_t size) {
    if (!std::exchange(options.has_batch_size, true)) options.batch_size = size;
  };
  const auto& shapes = options.input_shapes;
  const auto has_same_batch = [&](const auto& entry) {
    return entry.second[0] == shapes.begin()->second[0];
  };
  if (!shapes.empty() && std::ranges::all_of(shapes, has_same_batch))
    take_batch(shapes.begin()->second[0]);

  if (options.model_file().empty()) return;
  const std::optional<imported::CompileRecord> record =
      imported::read_compile_record(options.model_file());
  if (!record) return;
  if (record->batch && record->trains != options.only_inference) take_batch(*record->batch);
  if (!mode.names_level() && !mode.fast_run)
    std::tie(mode.opt_level, mode.fast_run) = std::tie(record->opt_level, record->fast_run);
  if (!options.split && mode.mode != "eager" && mode.eager != true) options.split = record->split;
}

}  // namespace tandem
