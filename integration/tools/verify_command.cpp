#include <cmath>

#include "integration/tools/commands.h"
#include "integration/tools/json_results.h"
#include "integration/training/learner.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

// From its usual first weights a deep network amplifies rounding until it would hide a fault.
constexpr float kDampedBranchWeight = 0.1F;

Tolerances choose_tolerances(const Arguments& arguments) {
  if (arguments.tolerance) return {*arguments.tolerance, *arguments.tolerance};
  if (arguments.options.dtype != DType::kF32) return {.forward = 0.1, .backward = 0.7};
  return {.forward = 1e-3, .backward = 0.1};
}

StepSketches watch_step(TrainOptions options, const Workload& workload, const std::string& mode) {
  options.compile = with_mode(options.compile, mode);
  if (options.compile.eager) {
    options.compile.memory = {};
    options.split.reset();
  }
  const Task task = options.only_inference ? Task::kInference : Task::kTraining;
  Learner learner(options, workload, kDampedBranchWeight);
  Feed feed(options, workload, task);
  learner.prepare(task, feed.rows(0));
  show_progress(mode, 0, "sketching each tensor of a step");
  const Batch batch = feed.batch(0);
  return sketch_step(learner.model(), [&] {
    if (task == Task::kTraining) {
      learner.train(batch, options.update.base_rate());
    } else {
      learner.infer(batch);
    }
  });
}

std::string describe(const Difference& difference) {
  const std::string tensor =
      fmt::format("{} ({}, {} {})", difference.layer.empty() ? "the model" : difference.layer,
                  difference.phase, difference.op, format_shape(difference.shape));
  if (std::isinf(difference.size)) return tensor + ": it holds a NaN or an infinity";
  return fmt::format("{}: {:.1e}, with a tolerance of {:g}", tensor, difference.size,
                     difference.tolerance);
}

void print_verdict(const std::vector<std::string>& modes, const StepComparison& comparison) {
  if (comparison.first_mismatch) {
    say("{} and {} first part at {}\n", modes[0], modes[1], describe(*comparison.first_mismatch));
  } else {
    say("{} and {} agree.\n", modes[0], modes[1]);
  }
  say("Compared {} tensors that both modes compute in a step, and the change in {} weights and "
      "running statistics.\nThe largest relative L2 differences:\n",
      comparison.values_compared, comparison.changes_compared);
  for (const auto& largest : {comparison.largest_forward, comparison.largest_backward}) {
    if (largest) say("  {}\n", describe(*largest));
  }
}

}  // namespace

ExitCode run_verify(const Arguments& arguments) {
  std::vector<std::string> modes = arguments.modes;
  if (modes.empty()) modes = {"eager", "jit"};
  if (modes.size() != 2)
    fail("--modes: expected two modes, such as eager,jit, not {}", modes.size());
  check_options(arguments.options);

  const Workload workload(arguments.options);
  const StepSketches first = watch_step(arguments.options, workload, modes[0]);
  const StepSketches second = watch_step(arguments.options, workload, modes[1]);
  const StepComparison comparison = compare_steps(first, second, choose_tolerances(arguments));
  give_as_json(modes, comparison);
  print_verdict(modes, comparison);
  return comparison.first_mismatch ? ExitCode::kFailed : ExitCode::kDone;
}

}  // namespace tandem
