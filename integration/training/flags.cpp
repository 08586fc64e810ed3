#include "integration/training/flags.h"

#include <limits>

#include "graph/compile/pipeline.h"
#include "integration/importers/array.h"
#include "integration/training/memory_flags.h"
#include "ops/codes/coding.h"
#include "runtime/text.h"

namespace tandem {
namespace {

using enum Bearing;

constexpr int64_t kMaxThreads = 1024;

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

void add_model_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.text("--arch,--model", "NAME",
             "resnet18/34/50/101/152, preact_resnet20/56/110/164/1001, or an .onnx or .tdm file "
             "(resnet50)",
             [&](const std::string& name) { options.model = name; });
  flags.integer("--image-size", "Height and width (from the data, else the model)",
                &options.image_size, 1);
  flags
      .integer("--num-classes", "Classes (from the data, else the weights, else the model)",
               &options.classes, 1)
      .bears_on(kRecipe);
  flags.path("--weights", "Start from this safetensors file", &options.weights).bears_on(kReport);
}

void add_data_flags(const FlagGroup& flags, TrainOptions& options) {
  flags
      .path("--data", "Image folders, CIFAR, IDX or .safetensors (one random batch)", &options.data)
      .bears_on(kReport);
  flags
      .path("--val-data", "Validation data, in any of those formats (that of --data)",
            &options.validation_data)
      .bears_on(kReport);
  flags.integer("-j,--workers", "Threads that load data; 0 is automatic (0)",
                &options.loader_threads, 0, kMaxThreads);
  flags
      .boolean("--shuffle", "Train on the samples in a new order each epoch (yes)",
               &options.shuffle)
      .bears_on(kRecipe);
  flags.boolean("--augment", "Crop and flip training images at random (yes)", &options.augment)
      .bears_on(kRecipe);
  flags
      .integer("--seed", "For the weights, the order of the data and the augmentation (0)",
               &options.seed, 0, std::numeric_limits<int64_t>::max())
      .bears_on(kRecipe);
}

void add_threads_flag(const FlagGroup& flags) {
  flags
      .text(
          "--threads", "N",
          "Threads that run kernels, split among local ranks (OMP_NUM_THREADS, else the CPU quota)",
          [](const std::string& count) {
            set_cpu_threads(static_cast<int>(parse_integer(count, 1, kMaxThreads)));
          })
      .bears_on(kOwnRounding, cpu_threads());
}

void add_kernel_flags(const FlagGroup& flags, TrainOptions& options) {
  flags
      .text("--workspace-limit", "SIZE", "Most scratch memory for one kernel (what fits)",
            [&](const std::string& size) { options.compile.workspace_limit = parse_size(size); })
      .bears_on(kRounding, options.compile.workspace_limit);
  flags
      .boolean("--deterministic", "Use only kernels that repeat their bits (no)",
               &options.compile.deterministic)
      .bears_on(kRounding);
  flags.boolean("--tf32", "Let fp32 use a GPU's tensor cores (no)", &options.compile.tf32)
      .bears_on(kRounding, uses_tf32(options));
}

void add_device_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  flags
      .text("--device", "NAME", "auto, cpu, cuda, cuda:N, reference, or this process's rank (auto)",
            [&](const std::string& name) { mode.device = name; })
      .bears_on(kOwnRounding, options.device.name());
  add_threads_flag(flags);
  flags
      .text("--dtype", "TYPE", "fp32, bf16 or fp16; the weights stay fp32 (fp32)",
            [&](const std::string& name) { options.dtype = parse_precision(name); })
      .bears_on(kRecipe, precision_name(options.dtype));
  add_kernel_flags(flags, options);
  flags
      .ordered("--algorithm", "PATTERN=NAME",
               "Pin the convolutions of the layers that match, as in 'layer1.*=winograd'",
               [&](const std::string& text) {
                 const size_t mark = text.rfind('=');
                 if (mark == std::string::npos || mark == 0 || mark + 1 == text.size())
                   fail("expected layers and an algorithm, such as conv1=direct, not {:?}", text);
                 options.pins.push_back({text.substr(0, mark), text.substr(mark + 1)});
               })
      .bears_on(kRounding, describe_pins(options));
  flags.boolean("--scale-batch-size", "Divide the batch among the ranks (no)",
                &mode.ranks.scales_batch);
  flags.text("--timeout", "TIME", "How long a rank waits for the others (300s)",
             [&](const std::string& time) {
               mode.ranks.timeout_seconds = parse_seconds(time);
               if (mode.ranks.timeout_seconds < 1) fail("it must be at least a second");
             });
}

void add_batch_flag(const FlagGroup& flags, TrainOptions& options, const std::string& usual) {
  flags
      .text("-b,--batch-size", "N", fmt::format("Images in a step, for each rank ({})", usual),
            [&](const std::string& size) {
              options.batch_size = parse_integer(size, 1, kMaxCount);
              options.has_batch_size = true;
            })
      .bears_on(kRecipe, options.batch_size);
}

void add_size_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  add_batch_flag(flags, options, "64");
  flags.integer("-n,--num-gpu", "Ranks, each a process (1)", &mode.ranks.count, 1, kMostRanks)
      .bears_on(kRecipe, options.ranks);
}

void add_joining_flags(const FlagGroup& flags, RankFlags& ranks) {
  flags.text("--server", "HOST", "Where rank 0 listens, for ranks that are started by hand",
             [&](const std::string& host) { ranks.server = host; });
  flags.integer("--port", "On which port", &ranks.port, 1, 65535);
}

void add_learning_flags(const FlagGroup& flags, TrainOptions& options) {
  const auto role = [&](bool learns) {
    return [&options, learns](const std::string& pattern) {
      options.roles.push_back({pattern, learns});
    };
  };
  flags.ordered("--learn", "PATTERN", "Learn the tensors whose names match, such as 'fc.*'",
                role(true));
  flags.ordered("--freeze", "PATTERN", "Hold them fixed; the last match wins", role(false));
  add_loss_flags(flags, options.loss);
  add_update_flags(flags, options.update);
  flags.boolean("--run-step", "Update the weights (yes)", &options.run_step).bears_on(kRecipe);
  flags.boolean("--track-bn-stats", "Update the running statistics (yes)", &options.track_bn_stats)
      .bears_on(kRecipe);
  flags.boolean("--only-inference", "Do not train (no)", &options.only_inference).bears_on(kRanks);
}

void add_length_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.boolean("--warm-up", "Leave the first steps out of the timing (yes)", &options.warm_up);
  flags.integer("--warm-up-iter", "Steps of warm-up (2)", &options.warm_up_steps, 0)
      .bears_on(kRanks);
  flags.integer("--run-iter", "Steps to time (for 15 s, and at least 3)", &options.timed_steps, 1)
      .bears_on(kRanks);
  flags
      .integer("-e,--epochs", "Epochs of training, each followed by validation", &options.epochs, 1)
      .bears_on(kRanks);
  flags
      .integer("--benchmark-iters", "Cut each epoch and each validation to this many steps",
               &options.max_epoch_steps, 1)
      .bears_on(kRanks);
  flags.boolean("--no-val", "Leave out validation", [&](bool no) { options.validate = !no; })
      .bears_on(kRanks, !options.validate);
  flags.boolean("--no-metrics", "Leave out accuracy", [&](bool no) { options.accuracy = !no; });
}

void add_mode_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  flags
      .text("--mode", "NAME", "eager, static, fastrun, or jit: fast-run and level 3 (static)",
            [&](const std::string& name) { mode.mode = name; })
      .bears_on(kRanks, mode_name(options.compile));
  flags.boolean("--eager", "Run op by op (no)", &mode.eager)
      .bears_on(kRounding, options.compile.eager);
  flags
      .integer("--opt-level", "0 none, 1 local rewrites, 2 whole-graph passes, 3 JIT fusion (2)",
               &mode.opt_level, 0, 3)
      .bears_on(kRounding, options.compile.opt_level);
  flags.boolean("--conv-fastrun", "Time the convolution algorithms (no)", &mode.fast_run)
      .bears_on(kRounding, options.compile.fast_run);
  flags.path("--dump-ir", "A folder for the graph after each pass, the MLIR and the PTX",
             &options.compile.dump_ir);
}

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
  flags
      .text("--split", "OC,OH,OW", "Share each convolution and matrix product among so many units",
            [&](const std::string& text) {
              const Shape sides = parse_sizes(text, UnitGrid::kMostUnits);
              if (sides.size() != 3)
                fail("expected three counts, for channels, rows and columns, not {:?}", text);
              options.split = {sides[0], sides[1], sides[2]};
              if (options.split->units() > UnitGrid::kMostUnits) {
                fail("that is {} units, and the limit is {}", options.split->units(),
                     UnitGrid::kMostUnits);
              }
            })
      .bears_on(kRounding, options.split ? FlagValue(format_as(*options.split)) : FlagValue());
}

void add_method_flag(const FlagGroup& flags, TrainOptions& options) {
  MemoryOptions& memory = options.compile.memory;
  flags
      .text("--memory", "NAME",
            "exact, or recompute, quantize and swap, alone or joined by + (exact)",
            [&](const std::string& names) { memory = with_methods(memory, names); })
      .bears_on(kRounding, method_names(memory));
}

void add_memory_flags(const FlagGroup& flags, TrainOptions& options) {
  MemoryOptions& memory = options.compile.memory;
  flags
      .text("--memory-budget", "SIZE",
            "Most memory for tensors: use only as much of the methods as that takes (none)",
            [&](const std::string& size) { memory.budget = parse_size(size); })
      .bears_on(kOwnRounding, memory.budget);
  flags.path("--swap-dir", "Where a CPU swaps to ($TMPDIR, else /var/tmp)", &memory.swap_dir);
  flags
      .text("--cabits", "X", "Mean bits for a quantised value (2)",
            [&](const std::string& bits) {
              memory.mean_bits = parse_number(bits, 1, Coding::kMostBits);
            })
      .bears_on(kRounding, memory.mean_bits);
  flags.integer("--ibits", "Most bits for any value (8)", &memory.most_bits, 1, Coding::kMostBits)
      .bears_on(kRounding);
  flags
      .text("--calg", "NAME",
            "Who gets more bits: pg nobody, ps some samples, pl some layers too (pl)",
            [&](const std::string& name) {
              memory.allocation = static_cast<BitAllocation>(
                  parse_choice(name, {kAllocationNames.begin(), kAllocationNames.end()}));
            })
      .bears_on(kRounding, kAllocationNames.at(static_cast<size_t>(memory.allocation)));
}

void add_file_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.path("--save", "Write the weights as safetensors, or the model as .onnx", &options.save);
  flags.path("--checkpoint", "Write all that --resume needs, each epoch and on Ctrl-C",
             &options.checkpoint);
  flags.boolean("--overwrite", "Let --checkpoint replace one that is not being resumed (no)",
                &options.overwrite);
  flags.path("--resume", "Continue from this checkpoint", &options.resume).bears_on(kReport);
  flags.path("--report", "Write the JSON report", &options.report);
  flags.path("--save-logits", "Write the logits and labels of the last validation or inference",
             &options.save_logits);
  flags.path("--dump-prof", "Write a profile of the timed steps, for `tandem profile`",
             &options.profile);
  flags.path("--dump-trace", "Write a trace of the first timed steps, for Perfetto",
             &options.trace);
}

std::vector<Flag> flags_that_bear(TrainOptions options) {
  FlagTable table;
  const FlagGroup flags(table, "");
  ModeFlags mode;
  for (const auto add : {add_mode_flags, add_split_flags, add_size_flags, add_device_flags})
    add(flags, mode, options);
  for (const auto add : {add_method_flag, add_memory_flags, add_model_flags, add_data_flags,
                         add_learning_flags, add_length_flags, add_file_flags})
    add(flags, options);
  std::vector<Flag> bearing;
  for (const Flag& flag : table) {
    if (flag.bearing != Bearing::kNothing)
      bearing.push_back({flag.info, {}, nullptr, flag.bearing, flag.value});
  }
  return bearing;
}

CompileOptions compile_options(const std::vector<Option>& options) {
  FlagTable table;
  const FlagGroup flags(table, "");
  ModeFlags mode;
  TrainOptions all;
  add_mode_flags(flags, mode, all);
  for (const auto add : {add_kernel_flags, add_method_flag, add_memory_flags}) add(flags, all);
  for (const auto& [name, value] : options) {
    const Flag* flag = find_flag(table, name);
    if (flag == nullptr) {
      std::vector<std::string> known;
      for (const Flag& each : table) known.push_back(each.info.name().substr(2));
      fail("there is no option {:?}: choose among {}", name, fmt::join(known, ", "));
    }
    apply_flag(*flag, value);
  }
  if (!mode.mode) mode.mode = mode.eager.value_or(false) ? "eager" : "jit";
  return resolve_mode(mode, all.compile);
}

CompileOptions resolve_mode(const ModeFlags& flags, const CompileOptions& rest) {
  CompileOptions options = with_mode(rest, flags.mode.value_or("static"));
  if (flags.mode && flags.eager && *flags.eager != options.eager) {
    fail("--eager={} contradicts --mode {}: leave one out", *flags.eager ? "yes" : "no",
         *flags.mode);
  }
  options.eager = flags.eager.value_or(options.eager);
  options.opt_level = flags.opt_level.value_or(options.opt_level);
  options.fast_run = flags.fast_run.value_or(options.fast_run);
  if (flags.fuses && *flags.fuses != (options.opt_level == kHighestLevel)) {
    if (flags.opt_level)
      fail("--fuse={} contradicts --opt-level {}: leave one out", *flags.fuses ? "yes" : "no",
           *flags.opt_level);
    options.opt_level = kHighestLevel - (*flags.fuses ? 0 : 1);
  }
  return options;
}

}  // namespace tandem
