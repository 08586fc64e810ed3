// `tandem compile` and `tandem plan`, which prepare a step and do not run it.
#include <fmt/ranges.h>

#include "integration/cli/commands.h"
#include "integration/cli/figures.h"
#include "integration/cli/json_output.h"
#include "integration/cli/progress_display.h"
#include "integration/training/learner.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

struct PreparedStep {
  std::string title;
  StepStats stats;
  std::map<std::string, int64_t> families;
  // For the whole step. Unknown for an absent device.
  std::optional<int64_t> room;

  bool fits_swap() const { return stats.savings.swapped_bytes <= stats.swap_capacity; }
  bool fits() const { return stats.planned_bytes <= room.value() && fits_swap(); }
};

PreparedStep prepare_step(const TrainOptions& options, bool is_dry_run, bool tunes) {
  check_options(options);
  Backend& backend = options.device.backend();
  PreparedStep step;
  if (!backend.is_absent()) step.room = backend.allocator().available_bytes();

  const Workload workload(options);
  const Task task = options.only_inference ? Task::kInference : Task::kTraining;
  Learner learner(options, workload);
  ProgressDisplay display;
  if (tunes) learner.on_tuning_progress(std::bind_front(&ProgressDisplay::show, &display));
  StepRunner& runner = learner.runner(task);
  runner.policy().is_dry_run = is_dry_run;
  runner.policy().tunes_when_dry = tunes;
  const TensorType images = Feed(options, workload, task).image_type(0);
  learner.prepare(task, images);

  step.title =
      fmt::format("{} {}, {} mode, batch {}, {}x{}, {}{}, for {}: {}", options.model,
                  options.only_inference ? "inference" : "training", mode_name(options.compile),
                  images.dim(0), images.dim(2), images.dim(3), precision_name(options.dtype),
                  uses_tf32(options) ? " with TF32" : "", backend.name(), backend.hardware());
  step.stats = runner.stats();
  step.families = runner.kernel_families();
  return step;
}

Json encode(const PreparedStep& step) {
  const StepStats& stats = step.stats;
  return {{"step", step.title},
          {"planned_bytes", stats.planned_bytes},
          {"peak_bytes", nullptr},
          {"saved_activation_bytes", stats.saved_activation_bytes},
          {"arena_bytes", stats.arena_bytes},
          {"arena_lower_bound_bytes", stats.arena_lower_bound},
          {"recomputed_flops", stats.savings.recomputed_flops},
          {"quantized_values", stats.savings.quantized_values},
          {"swapped_bytes", stats.savings.swapped_bytes},
          {"weight_and_state_bytes", stats.capture_bytes},
          {"available_bytes", step.room ? Json(*step.room) : Json()},
          {"fits", step.room ? Json(step.fits()) : Json()},
          {"untimed_convolutions", stats.untimed_problems}};
}

void print_line(std::string_view title, const std::string& text) {
  fmt::print("{:<18} {}\n", title, text);
}

void print_memory(const PreparedStep& step) {
  const StepStats& stats = step.stats;
  print_line("Planned", format_bytes(stats.planned_bytes));
  print_line("Weights and state", format_bytes(stats.capture_bytes));
  if (stats.arena_bytes > 0) {
    print_line("Arena", fmt::format("{}, with a lower bound of {}", format_bytes(stats.arena_bytes),
                                    format_bytes(stats.arena_lower_bound)));
  }
  print_line("Saved activations", format_bytes(stats.saved_activation_bytes));
  if (const std::string savings = describe_savings(stats.savings); !savings.empty())
    print_line("Saving", savings);
  if (step.room) {
    print_line(
        "Fits",
        fmt::format("{}: {} is available{}", step.fits() ? "yes" : "no", format_bytes(*step.room),
                    step.fits_swap()
                        ? ""
                        : fmt::format(", and {} to swap to", format_bytes(stats.swap_capacity))));
  }
  if (stats.untimed_problems > 0) {
    fmt::print(
        "{} convolutions have not been timed, and fast-run may choose kernels that take more: "
        "--tune times them.\n",
        stats.untimed_problems);
  }
}

}  // namespace

ExitCode run_compile(const Arguments& arguments) {
  if (arguments.options.compile.eager) fail("eager mode compiles no graph: choose another mode");
  const PreparedStep step = prepare_step(arguments.options, /*is_dry_run=*/false, /*tunes=*/true);
  const StepStats& stats = step.stats;
  if (arguments.json) {
    Json result = encode(step);
    result.update({{"kernels_per_step", stats.kernels},
                   {"kernels_by_family", step.families},
                   {"compile_s",
                    {{"trace", stats.trace_seconds},
                     {"plan", stats.plan_seconds},
                     {"tune", stats.tune_seconds},
                     {"jit", stats.jit_seconds},
                     {"kernels", stats.kernel_seconds}}}});
    print_versioned(result);
    return ExitCode::kDone;
  }
  std::vector<std::string> counts;
  counts.reserve(step.families.size());
  for (const auto& [family, count] : step.families)
    counts.push_back(fmt::format("{} {}", count, family));
  fmt::print("{}\n", step.title);
  print_line("Kernels", fmt::format("{}: {}", stats.kernels, fmt::join(counts, ", ")));
  print_line(
      "Seconds",
      fmt::format("trace {:.2f}, plan {:.2f}, tune {:.2f}, JIT {:.2f}, library kernels {:.2f}",
                  stats.trace_seconds, stats.plan_seconds, stats.tune_seconds, stats.jit_seconds,
                  stats.kernel_seconds));
  print_memory(step);
  return ExitCode::kDone;
}

ExitCode run_plan(const Arguments& arguments) {
  const PreparedStep step =
      prepare_step(arguments.options, /*is_dry_run=*/true, arguments.tunes_plan);
  if (arguments.json) {
    print_versioned(encode(step));
  } else {
    fmt::print("{}\n", step.title);
    print_memory(step);
  }
  return ExitCode::kDone;
}

}  // namespace tandem
