#include "integration/tools/commands.h"
#include "integration/tools/figures.h"
#include "integration/training/memory_flags.h"
#include "integration/training/profile_output.h"
#include "integration/training/report.h"
#include "integration/training/train.h"
#include "runtime/backend.h"
#include "runtime/error.h"
#include "runtime/files.h"
#include "runtime/session.h"
#include "runtime/types.h"

namespace tandem {
namespace {

std::string describe_epoch(const TrainOptions& options, const EpochTotals& epoch,
                           const Fields& inputs, const Objective& objective) {
  const std::string_view unit = profiler::rate_unit(are_images(inputs));
  const auto& [training, validation] = epoch;
  std::string text;
  if (training.images > 0) {
    text = fmt::format("training loss {:.4f}, {} {}", training.loss(),
                       figure(training.images_per_second()), unit);
  }
  if (validation.images == 0) return text;
  text += fmt::format("{} loss {:.4f}, ", text.empty() ? "inference" : "; validation",
                      validation.loss());
  const bool has_one_label = objective.labels && objective.labels->type.elements() == 1;
  const std::string scored = fmt::format("of {} {}, ", validation.targets,
                                         !has_one_label       ? "labels"
                                         : are_images(inputs) ? "images"
                                                              : "samples");
  if (options.accuracy && objective.kind == LossKind::kCrossEntropy)
    text += fmt::format("top-1 {:.2f}%, top-5 {:.2f}% {}", 100 * validation.top1(),
                        100 * validation.top5(), scored);
  if (options.accuracy && objective.kind == LossKind::kBce)
    text += fmt::format("accuracy {:.2f}% {}", 100 * validation.top1(), scored);
  return fmt::format("{}{} {}", text, figure(validation.images_per_second()), unit);
}

std::string describe_run(const TrainOptions& options, const RunResult& result) {
  const Device device = options.device;
  const int64_t batches = options.only_inference ? 1 : options.update.batches_in_step;
  return fmt::format("{}, {} mode, batch {}{}, {}, {}, {}{}, {} on {}, {}", options.model,
                     mode_name(options.compile), options.batch_size,
                     batches > 1 ? fmt::format(" x {}", batches) : "",
                     describe_sample(result.inputs), result.objective.describe(),
                     precision_name(options.dtype), uses_tf32(options) ? " with TF32" : "",
                     target_of(device).uses_host_threads ? fmt::format("{} threads", cpu_threads())
                                                         : device.backend().hardware(),
                     device.name(),
                     result.data_format.empty() ? "one random batch" : result.data_format);
}

std::string describe_startup(const RunResult& result) {
  const Compilation& work = result.compilation;
  return fmt::format(
      "{:.2f} s (trace {:.2f}, plan {:.2f}, tune {:.2f}, JIT {:.2f}, library kernels {:.2f}); "
      "caches {}",
      result.startup_seconds, work.trace_seconds, work.plan_seconds, work.tune_seconds,
      work.jit_seconds, work.kernel_seconds, work.cache_state);
}

std::string describe_ranks(const TrainOptions& options, const RunResult& result) {
  std::string text =
      fmt::format("{} of this batch and these threads, over {}{}", options.ranks,
                  result.collectives, result.is_oversubscribed ? ", oversubscribed" : "");
  const RankWaits waits = summarize_waits(result.steps);
  const std::vector<double>& others = waits.for_slower_seconds;
  if (options.only_inference || others.empty()) return text;
  return text + fmt::format(
                    "; in a step, {} ms of exposed communication, and up to {} ms of waiting for "
                    "the slowest, rank {}",
                    milliseconds(waits.exposed_seconds), milliseconds(std::ranges::max(others)),
                    std::ranges::min_element(others) - others.begin());
}

void print_run(const TrainOptions& options, const RunResult& result) {
  const auto row = [](std::string_view title, const std::string& text) {
    say("{:<9} {}\n", title, text);
  };
  row("Run", describe_run(options, result));
  if (options.ranks > 1) row("Ranks", describe_ranks(options, result));
  row("Start-up", describe_startup(result));
  if (const std::optional<StepTimes> times = summarize_steps(result.steps)) {
    row("Speed", fmt::format("{} {}, from the median of {} steps ({} to {} ms); {} kernels a step",
                             figure(times->images_per_second()),
                             profiler::rate_unit(are_images(result.inputs)), times->count,
                             milliseconds(times->fastest), milliseconds(times->slowest),
                             result.stats.kernels));
  }
  if (!options.counts_epochs() && result.outcome == Outcome::kFinished) {
    row("Mean",
        describe_epoch(options, result.progress.epochs.back(), result.inputs, result.objective));
  }
  if (!options.data.empty()) {
    row("Data",
        fmt::format("{}{:.2f} s of waiting in the timed steps; unreadable images skipped: {}",
                    result.scored_split.empty()
                        ? ""
                        : fmt::format("scored the {} split; ", result.scored_split),
                    wait_seconds(result.steps), result.skipped_images));
  }
  if (result.loss_scaling) {
    row("Scaling", fmt::format("the loss scale is {}; steps skipped for overflow: {}",
                               result.loss_scaling->scale, result.loss_scaling->skipped_steps));
  }
  row("Memory",
      fmt::format("tensors {} at their peak, {} planned; process {} at its peak",
                  format_bytes(result.peak_tensor_bytes), format_bytes(result.stats.planned_bytes),
                  format_bytes(result.peak_resident_bytes)));

  if (const std::string asked = describe_memory(options.compile.memory); !asked.empty()) {
    const std::string done = describe_savings(result.stats.savings);
    row("Saving", fmt::format("{}: {}", asked, done.empty() ? "no method was used" : done));
  }
  // Scripts search for these two lines.
  const bool is_on_host = target_of(options.device).uses_host_memory;
  say("Finish with {} Usage {}MiB\n", is_on_host ? "Memory" : "GPU",
      mebibytes(is_on_host ? result.peak_resident_bytes : result.peak_reserved_bytes));
  const std::optional<StepTimes> times = summarize_steps(result.steps);
  if (times && result.outcome == Outcome::kFinished) {
    say("Wall time per iter {:.0f} ms\n", 1000 * times->median);
  }
}

std::string describe_checkpoint(const RunResult& result) {
  if (!result.checkpoint) return "no checkpoint was written";
  return fmt::format("--resume {} continues from step {}", result.checkpoint->path.string(),
                     result.checkpoint->step);
}

// Ranks that were given one command line must not all write its files.
void leave_files_to_rank_0(TrainOptions& options, Team& team) {
  for (std::filesystem::path* path :
       {&options.save, &options.checkpoint, &options.report, &options.save_logits, &options.profile,
        &options.trace, &options.compile.dump_ir}) {
    const std::vector<std::string> all = team.exchange(path->string());
    if (std::ranges::find(all, path->string()) - all.begin() < team.rank()) path->clear();
  }
}

RunResult train_in_team(TrainOptions& options, const std::optional<Placement>& placement) {
  const auto print_epoch = [&](int64_t epoch, const EpochTotals& totals, const Fields& inputs,
                               const Objective& objective) {
    if (options.rank == 0)
      say("Epoch {}: {}\n", epoch, describe_epoch(options, totals, inputs, objective));
  };
  Team team(placement);
  try {
    leave_files_to_rank_0(options, team);
    RunResult result = train(options, team, print_epoch);
    team.leave();
    return result;
  } catch (...) {
    team.fail_all();
  }
}

}  // namespace

ExitCode run_train(const Arguments& arguments) {
  if (arguments.options.ranks > 1 && !arguments.placement) return launch_ranks(arguments);
  TrainOptions options = arguments.options;
  current_session().is_quiet = options.rank != 0;
  const RunResult result = train_in_team(options, arguments.placement);

  const std::string report =
      format_report(options, result,
                    arguments.command_line.empty() ? arguments.all_flags : arguments.command_line);
  if (!options.report.empty()) write_file(options.report, report);
  write_profile_and_trace(options, result);
  if (options.rank != 0) {
    return std::array{ExitCode::kDone, ExitCode::kInterrupted, ExitCode::kFailed}.at(
        static_cast<size_t>(result.outcome));
  }
  print_run(options, result);
  tell(MessageKind::kJson, report);

  if (result.outcome == Outcome::kDiverged) {
    fail<Error>(
        "{} step {} is not finite, so the run stopped and saved no weights ({}). "
        "Lower --lr, and check the data for NaNs",
        result.diverged_tensor.empty()
            ? "the loss of"
            : fmt::format("the tensor {:?} after", result.diverged_tensor),
        result.progress.step, describe_checkpoint(result));
  }
  if (result.outcome == Outcome::kFinished) return ExitCode::kDone;
  print_status("interrupted: {}\n", describe_checkpoint(result));
  return ExitCode::kInterrupted;
}

}  // namespace tandem
