#include "integration/command/run_flags.h"

#include <limits>

#include "graph/compile/pipeline.h"
#include "integration/training/memory_flags.h"
#include "ops/codes/coding.h"

namespace tandem {
namespace {

constexpr int64_t kMaxThreads = 1024;

}  // namespace

void add_model_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.text("--arch,--model", "NAME",
             "resnet18/34/50/101/152, preact_resnet20/56/110/164/1001, or an .onnx or .tdm file "
             "(resnet50)",
             [&](const std::string& name) { options.model = name; });
  flags.integer("--image-size", "Height and width (from the data, else the model)",
                &options.image_size, 1);
  flags.integer("--num-classes", "Classes (from the data, else the weights, else the model)",
                &options.classes, 1);
  flags.path("--weights", "Start from this safetensors file", &options.weights);
}

void add_data_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.path("--data", "Image folders, CIFAR, IDX or .safetensors (one random batch)",
             &options.data);
  flags.integer("-j,--workers", "Threads that load data; 0 is automatic (0)",
                &options.loader_threads, 0, kMaxThreads);
  flags.boolean("--shuffle", "Train on the samples in a new order each epoch (yes)",
                &options.shuffle);
  flags.boolean("--augment", "Crop and flip training images at random (yes)", &options.augment);
  flags.integer("--seed", "For the weights, the order of the data and the augmentation (0)",
                &options.seed, 0, std::numeric_limits<int64_t>::max());
}

void add_threads_flag(const FlagGroup& flags) {
  flags.text(
      "--threads", "N",
      "Threads that run kernels, split among local ranks (OMP_NUM_THREADS, else the CPU quota)",
      [](const std::string& count) {
        set_cpu_threads(static_cast<int>(parse_integer(count, 1, kMaxThreads)));
      });
}

void add_device_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  flags.text("--device", "NAME",
             "auto, cpu, cuda, cuda:N, reference, or this process's rank (auto)",
             [&](const std::string& name) { mode.device = name; });
  add_threads_flag(flags);
  flags.text("--dtype", "TYPE", "fp32, bf16 or fp16; the weights stay fp32 (fp32)",
             [&](const std::string& name) { options.dtype = parse_precision(name); });
  flags.text("--workspace-limit", "SIZE", "Most scratch memory for one kernel (what fits)",
             [&](const std::string& size) { options.compile.workspace_limit = parse_size(size); });
  flags.ordered("--algorithm", "PATTERN=NAME",
                "Pin the convolutions of the layers that match, as in 'layer1.*=winograd'",
                [&](const std::string& text) {
                  const size_t mark = text.rfind('=');
                  if (mark == std::string::npos || mark == 0 || mark + 1 == text.size())
                    fail("expected layers and an algorithm, such as conv1=direct, not {:?}", text);
                  options.pins.push_back({text.substr(0, mark), text.substr(mark + 1)});
                });
  flags.boolean("--deterministic", "Use only kernels that repeat their bits (no)",
                &options.compile.deterministic);
  flags.boolean("--scale-batch-size", "Divide the batch among the ranks (no)",
                &mode.ranks.scales_batch);
  flags.text("--timeout", "TIME", "How long a rank waits for the others (300s)",
             [&](const std::string& time) {
               mode.ranks.timeout_seconds = parse_seconds(time);
               if (mode.ranks.timeout_seconds < 1) fail("it must be at least a second");
             });
  flags.boolean("--tf32", "Let fp32 use a GPU's tensor cores (no)", &options.compile.tf32);
}

void add_batch_flag(const FlagGroup& flags, TrainOptions& options, const std::string& usual) {
  flags.text("-b,--batch-size", "N", fmt::format("Images in a step, for each rank ({})", usual),
             [&](const std::string& size) {
               options.batch_size = parse_integer(size, 1, kMaxCount);
               options.has_batch_size = true;
             });
}

void add_size_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  add_batch_flag(flags, options, "64");
  flags.integer("-n,--num-gpu", "Ranks, each a process (1)", &mode.ranks.count, 1, kMostRanks);
}

void add_joining_flags(const FlagGroup& flags, RankFlags& ranks) {
  flags.text("--server", "HOST", "Where rank 0 listens, for ranks that are started by hand",
             [&](const std::string& host) { ranks.server = host; });
  flags.integer("--port", "On which port", &ranks.port, 1, 65535);
}

void add_sweep_flags(const FlagGroup& flags, SweepOptions& sweep) {
  flags.text("--modes", "A,B,...", "(all four)",
             [&](const std::string& list) { sweep.modes = parse_modes(list); });
  flags.text("-b,--batch-sizes,--batch-size", "N,...", "For each rank (64)",
             [&](const std::string& list) { sweep.batch_sizes = parse_counts(list, kMaxCount); });
  flags.text("-n,--ngpus,--num-gpu", "N,...", "Numbers of ranks (1)",
             [&](const std::string& list) { sweep.rank_counts = parse_counts(list, kMostRanks); });
  flags.text("--memory", "A,B,...", "Methods of saving memory, as train takes them (exact)",
             [&](const std::string& list) {
               sweep.methods.clear();
               for (const std::string_view names : split_list(list)) {
                 const std::string method = method_names(with_methods({}, names));
                 if (std::ranges::count(sweep.methods, method) == 0)
                   sweep.methods.push_back(method);
               }
             });
  flags.integer("--repeats", "Timed runs of each cell (3)", &sweep.repeats, 1, 1000);
  flags.text("--duration", "TIME",
             "Fit the whole sweep in about this time (one epoch for each run)",
             [&](const std::string& time) {
               sweep.duration_seconds = parse_seconds(time);
               if (sweep.duration_seconds == 0) fail("it must be above zero");
             });
  flags.integer("-w,--warmup", "Epochs of each run to leave out (0)", &sweep.warm_up_epochs, 0);
  flags.text("--cell-timeout", "TIME", "For one run (1h)",
             [&](const std::string& time) { sweep.cell_timeout_seconds = parse_seconds(time); });
  flags.boolean("--resume", "Go on with the sweep in the folder of -o", &sweep.resumes);
  flags.text(
      "--suite", "NAME", "megengine: the runs of its ResNet50 script",
      [&](const std::string& name) { sweep.runs_suite = parse_choice(name, {"megengine"}) == 0; });
  flags.boolean("--run-debug-tool", "With --suite: the top ten types of kernel, and massif",
                &sweep.runs_debug_tools);
  flags.boolean("--run-parallel", "With --suite: 2, 4 and 8 ranks", &sweep.runs_parallel);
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
  flags.number("--lr", "Learning rate (0.01)", &options.sgd.learning_rate);
  flags.number("--momentum", "SGD's momentum (0.9)", &options.sgd.momentum, 1);
  flags.number("--weight-decay", "Over all that is learned (1e-4)", &options.sgd.weight_decay);
  flags.text("--lr-schedule", "NAME", "constant, cosine or step (constant)",
             [&](const std::string& name) { options.schedule = parse_schedule(name); });
  flags.number("--label-smoothing", "Of the training loss (0)", &options.label_smoothing, 1);
  flags.boolean("--run-step", "Update the weights (yes)", &options.run_step);
  flags.boolean("--track-bn-stats", "Update the running statistics (yes)", &options.track_bn_stats);
  flags.boolean("--only-inference", "Do not train (no)", &options.only_inference);
}

void add_length_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.boolean("--warm-up", "Leave the first steps out of the timing (yes)", &options.warm_up);
  flags.integer("--warm-up-iter", "Steps of warm-up (2)", &options.warm_up_steps, 0);
  flags.integer("--run-iter", "Steps to time (for 15 s, and at least 3)", &options.timed_steps, 1);
  flags.integer("-e,--epochs", "Epochs of training, each followed by validation", &options.epochs,
                1);
  flags.integer("--benchmark-iters", "Cut each epoch and each validation to this many steps",
                &options.max_epoch_steps, 1);
  flags.boolean("--no-val", "Leave out validation", [&](bool no) { options.validate = !no; });
  flags.boolean("--no-metrics", "Leave out accuracy", [&](bool no) { options.accuracy = !no; });
}

void add_mode_flags(const FlagGroup& flags, ModeFlags& mode, TrainOptions& options) {
  flags.text("--mode", "NAME", "eager, static, fastrun, or jit: fast-run and level 3 (static)",
             [&](const std::string& name) { mode.mode = name; });
  flags.boolean("--eager", "Run op by op (no)", &mode.eager);
  flags.integer("--opt-level", "0 none, 1 local rewrites, 2 whole-graph passes, 3 JIT fusion (2)",
                &mode.opt_level, 0, 3);
  flags.boolean("--conv-fastrun", "Time the convolution algorithms (no)", &mode.fast_run);
  flags.path("--dump-ir", "A folder for the graph after each pass, the MLIR and the PTX",
             &options.compile.dump_ir);
}

void add_method_flag(const FlagGroup& flags, TrainOptions& options) {
  MemoryOptions& memory = options.compile.memory;
  flags.text("--memory", "NAME",
             "exact, or recompute, quantize and swap, alone or joined by + (exact)",
             [&](const std::string& names) { memory = with_methods(memory, names); });
}

void add_memory_flags(const FlagGroup& flags, TrainOptions& options) {
  MemoryOptions& memory = options.compile.memory;
  flags.text("--memory-budget", "SIZE",
             "Most memory for tensors: use only as much of the methods as that takes (none)",
             [&](const std::string& size) { memory.budget = parse_size(size); });
  flags.path("--swap-dir", "Where a CPU swaps to ($TMPDIR, else /var/tmp)", &memory.swap_dir);
  flags.text("--cabits", "X", "Mean bits for a quantised value (2)", [&](const std::string& bits) {
    memory.mean_bits = parse_number(bits, 1, Coding::kMostBits);
  });
  flags.integer("--ibits", "Most bits for any value (8)", &memory.most_bits, 1, Coding::kMostBits);
  flags.text("--calg", "NAME",
             "Who gets more bits: pg nobody, ps some samples, pl some layers too (pl)",
             [&](const std::string& name) {
               memory.allocation = static_cast<BitAllocation>(
                   parse_choice(name, {kAllocationNames.begin(), kAllocationNames.end()}));
             });
}

void add_file_flags(const FlagGroup& flags, TrainOptions& options) {
  flags.path("--save", "Write the weights as safetensors", &options.save);
  flags.path("--checkpoint", "Write all that --resume needs, each epoch and on Ctrl-C",
             &options.checkpoint);
  flags.boolean("--overwrite", "Let --checkpoint replace one that is not being resumed (no)",
                &options.overwrite);
  flags.path("--resume", "Continue from this checkpoint", &options.resume);
  flags.path("--report", "Write the JSON report", &options.report);
  flags.path("--save-logits", "Write the logits and labels of the last validation or inference",
             &options.save_logits);
  flags.path("--dump-prof", "Write a profile of the timed steps, for `tandem profile`",
             &options.profile);
  flags.path("--dump-trace", "Write a trace of the first timed steps, for Perfetto",
             &options.trace);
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
