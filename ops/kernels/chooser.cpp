#include "ops/kernels/chooser.h"

#include <algorithm>
#include <limits>

#include "ops/defs/conv.h"
#include "ops/kernels/measure.h"
#include "ops/kernels/tuning_cache.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

// A smaller lead over the heuristic's choice is noise.
constexpr double kLeastGain = 1.01;

[[noreturn]] void fail_none_allowed(const Problem& problem, const std::vector<Trial>& trials) {
  if (trials.empty()) fail("{} has no kernel for {}", problem.device.name(), problem.text());
  const Trial& smallest = *std::ranges::min_element(trials, {}, &Trial::workspace_bytes);
  const std::string message =
      fmt::format("no kernel can run {}. The one with the least workspace is {}, with {}, and {}.",
                  problem.text(), smallest.algorithm, format_bytes(smallest.workspace_bytes),
                  smallest.rejection);
  if (smallest.runs == 0 && smallest.deterministic) throw OutOfMemory(message);
  throw Error(message);
}

bool has_tf32_form(const Problem& problem) {
  const OpTraits& traits = problem.op.traits();
  return is_gpu(problem.device) && (traits.autocasts || traits.is_tuned) &&
         problem.outputs[0].dtype() == DType::kF32;
}

// An estimate, for a convolution that stands alone: on average, one loop reads each of its images
// and another writes it, at the rate that a core draws from memory. A steady weight is copied too,
// which costs little in a timing loop but comes from memory in a step.
double unfused_seconds(const Problem& problem) {
  constexpr double kBytesPerSecondPerThread = 8e9;
  constexpr int kThreadsThatFillMemory = 16;
  const ConvGeometry conv(problem.op, problem.inputs);
  const int64_t weight_bytes = problem.has_steady_weight ? conv.weight.bytes() : 0;
  return 2 * static_cast<double>(conv.input.bytes() + conv.output.bytes() + weight_bytes) /
         (kBytesPerSecondPerThread * std::min(problem.threads, kThreadsThatFillMemory));
}

Trial untried(const Candidate& candidate) {
  return {candidate.name, candidate.workspace_bytes, candidate.deterministic};
}

}  // namespace

std::string KernelChooser::objection(int64_t workspace_bytes, bool deterministic,
                                     int64_t room) const {
  if (policy_.deterministic && !deterministic) return "it is not deterministic";
  if (workspace_bytes > policy_.workspace_limit.value_or(workspace_bytes)) {
    return fmt::format("it is over the workspace limit of {}",
                       format_bytes(*policy_.workspace_limit));
  }
  if (workspace_bytes > room) return "its workspace does not fit in memory";
  return {};
}

bool KernelChooser::tunes(const Problem& problem) const {
  return policy_.fast_run && problem.op.traits().is_tuned && !problem.device.backend().is_absent();
}

Candidate KernelChooser::choose(Problem problem, const std::string& layer, int64_t room) {
  problem.tf32 = policy_.tf32 && has_tf32_form(problem);
  if (policy_.is_dry_run) room = std::numeric_limits<int64_t>::max();
  if (!tunes(problem)) {
    if (policy_.fast_run && problem.op.traits().is_tuned) ++untimed_problems_;
    return first_allowed(problem, room);
  }
  const Stopwatch stopwatch;
  std::optional<Candidate> choice = chosen_before(problem, room);
  if (!choice) choice = fastest(problem, layer, room);
  choices_[problem.text()] = choice->name;
  tune_seconds_ += stopwatch.seconds();
  return *std::move(choice);
}

Candidate KernelChooser::first_allowed(const Problem& problem, int64_t room) const {
  std::optional<Candidate> choice;
  std::vector<Trial> refused;
  table_.list(problem, [&](Candidate candidate) {
    Trial trial = untried(candidate);
    trial.rejection = objection(trial.workspace_bytes, trial.deterministic, room);
    if (trial.rejection.empty()) choice = std::move(candidate);
    refused.push_back(std::move(trial));
    return !choice;
  });
  if (!choice) fail_none_allowed(problem, refused);
  return *std::move(choice);
}

std::optional<Candidate> KernelChooser::chosen_before(const Problem& problem, int64_t room) const {
  for (const AlgorithmChoices* known : {&choices_, &policy_.pinned}) {
    const auto name = known->find(problem.text());
    if (name == known->end()) continue;
    std::optional<Candidate> found = table_.find(problem, name->second);
    if (found && objection(found->workspace_bytes, found->deterministic, room).empty())
      return found;
  }
  return std::nullopt;
}

Candidate KernelChooser::fastest(const Problem& problem, const std::string& layer, int64_t room) {
  TuningRecord record{.problem = problem.text(),
                      .op = std::string(problem.op.name()),
                      .layer = layer,
                      .flops = problem.op.cost(problem.inputs, problem.outputs).flops};
  const auto objection_to = [&](const Trial& trial) {
    return objection(trial.workspace_bytes, trial.deterministic, room);
  };
  // Returns -1 if every trial is rejected.
  const auto judge = [&](std::vector<Trial>& trials) {
    const auto fuses = [&](const Trial& trial) { return table_.fuses(trial.algorithm); };
    const bool charges = policy_.fuses_convolutions && std::ranges::any_of(trials, fuses);
    const auto cost = [](const Trial& trial) { return trial.seconds + trial.unfused_seconds; };
    int best = -1;
    for (int i = 0; i < trials.size(); ++i) {
      Trial& trial = trials[i];
      trial.rejection = objection_to(trial);
      if (trial.rejection.empty() && !is_accurate(problem, trial)) {
        trial.rejection = "its results are wrong";
      }
      if (!trial.rejection.empty()) continue;
      if (charges && !fuses(trial)) trial.unfused_seconds = unfused_seconds(problem);
      if (best < 0 || cost(trial) * kLeastGain < cost(trials[best])) best = i;
    }
    return best;
  };

  // The cache holds timings, not a choice, so one entry serves every policy that it covers.
  const std::string key = tuning_key(problem, table_.versions(problem));
  std::optional<Candidate> choice;
  record.trials = load_trials(key);
  const auto lacks_timing = [&](const Trial& t) { return t.runs == 0 && objection_to(t).empty(); };
  if (std::ranges::none_of(record.trials, lacks_timing)) {
    record.chosen = judge(record.trials);
    if (record.chosen >= 0) choice = table_.find(problem, record.trials[record.chosen].algorithm);
    record.from_cache = choice && objection_to(untried(*choice)).empty();
  }

  if (!record.from_cache && policy_.is_dry_run) {
    ++untimed_problems_;
    return first_allowed(problem, room);
  }
  if (!record.from_cache) {
    std::vector<Candidate> candidates;
    record.trials.clear();
    table_.list(problem, [&](Candidate candidate) {
      Trial& trial = record.trials.emplace_back(untried(candidate));
      trial.rejection = objection_to(trial);
      candidates.push_back(std::move(candidate));
      return true;
    });
    measure(problem, candidates, record.trials, table_);
    record.chosen = judge(record.trials);
    if (record.chosen < 0) fail_none_allowed(problem, record.trials);
    store_trials(key, record.trials);
    choice = std::move(candidates[record.chosen]);
  }
  records_.push_back(std::move(record));
  return *std::move(choice);
}

}  // namespace tandem
