#include "integration/api/step_runner.h"

#include <map>
#include <mutex>
#include <set>
#include <sstream>

#include "graph/compile/compiler.h"
#include "graph/compile/kernel_tasks.h"
#include "graph/compile/pipeline.h"
#include "graph/compile/room.h"
#include "graph/ir/tracer.h"
#include "jit/kernels.h"
#include "ops/eager.h"
#include "runtime/scoped_value.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

Tensors detached(TensorSpan tensors) {
  Tensors result;
  for (const Tensor& tensor : tensors) result.push_back(tensor.detach());
  return result;
}

Device device_of(TensorSpan inputs) {
  for (const Tensor& input : inputs) {
    if (input.device() != inputs[0].device()) {
      fail("a compiled function got one input on {} and another on {}", inputs[0].device().name(),
           input.device().name());
    }
  }
  return inputs.empty() ? Device() : inputs[0].device();
}

std::string key_of(TypeSpan types, Device device) {
  return fmt::format("{} {}", device.name(), types);
}

// A plan counts them itself.
int64_t bytes_of_inputs(TypeSpan types) {
  int64_t bytes = 0;
  for (const TensorType& type : types) bytes += round_up(type.bytes(), kAlignment);
  return bytes;
}

}  // namespace

struct StepRunner::State {
  Graph traced(TypeSpan types, Device device) {
    const Stopwatch stopwatch;
    Graph graph = trace(function, types, device);
    stats.trace_seconds += stopwatch.seconds();
    return graph;
  }

  void note(const MemoryPlan& plan) {
    stats.planned_bytes = plan.total_bytes();
    stats.saved_activation_bytes = plan.saved_activation_bytes;
    stats.capture_bytes = plan.capture_bytes;
    stats.untimed_problems = chooser.untimed_problems();
    stats.arena_bytes = options.eager ? 0 : plan.arena_bytes;
    stats.arena_lower_bound = options.eager ? 0 : plan.lower_bound;
    stats.plan_seconds = times.plan;
    stats.jit_seconds = times.jit;
    stats.kernel_seconds = times.kernels;
    stats.tune_seconds = chooser.tune_seconds();
  }

  Executable& executable(TypeSpan types, Device device) {
    const std::string key = key_of(types, device);
    auto found = executables.find(key);
    if (found == executables.end()) {
      IrDump dump(options.dump_ir);
      Executable compiled = compile_graph(traced(types, device), context, dump);
      if (const auto stored = stored_ledgers.extract(key);
          stored && compiled.ledger() != nullptr && !compiled.ledger()->restore(stored.mapped())) {
        warn("the checkpoint's quantiser had other layers or bits, so this one starts afresh");
      }
      found = executables.emplace(key, std::move(compiled)).first;
      stats.split_load = context.split_load;
      ++stats.compiles;
    }
    if (last_executable != &found->second) {
      stats.savings = savings_in(found->second.graph());
      stats.swap_capacity =
          stats.savings.swapped_bytes > 0 ? context.saver.swap_space(device)->capacity() : 0;
    }
    note(found->second.plan());
    stats.kernels = found->second.launches();
    last_executable = &found->second;
    return found->second;
  }

  void prepare_eager(TypeSpan types, Device device) {
    const Graph graph = traced(types, device);
    if (IrDump dump(options.dump_ir); dump.is_on()) dump.write("trace.txt", to_text(graph));
    chooser.check_pins(tuned_problems(graph));
    const Stopwatch planning;
    const MemoryPlan plan = estimate_eager_memory(graph);
    times.plan += planning.seconds();
    int64_t spare = std::numeric_limits<int64_t>::max();
    if (const std::optional<int64_t> budget = options.memory.budget) {
      const int64_t least = plan.total_bytes() + bytes_beside(graph) + context.expected_bytes;
      if (least > *budget) throw OverBudget(*budget, least, "in eager mode");
      spare = *budget - least;
    }
    if (chooser.policy().is_dry_run) return note(plan);
    require_room(graph, plan);
    if (options.memory.budget) {
      chooser.policy().workspace_limit =
          std::min(spare, chooser.policy().workspace_limit.value_or(spare));
    }

    const Stopwatch making;
    const double tuned_before = chooser.tune_seconds();
    stats.kernels = 0;
    for (const Node& node : graph.nodes) {
      if (node.is_view()) continue;
      throw_if_interrupted();
      executor.prepare(problem_of(graph, node), node.origin.layer);
      ++stats.kernels;
    }
    device.backend().allocator().trim();
    times.kernels += making.seconds() - (chooser.tune_seconds() - tuned_before);
    note(plan);
    prepared_eagerly.insert(key_of(types, device));
  }

  Tensors run_eager(TensorSpan inputs) {
    // Each call starts from the same state as a trace does.
    const ScopedValue fresh(op_context(), {.executor = &executor});
    const int64_t launched_before = executor.launches();
    Tensors outputs = detached(function(detached(inputs)));
    stats.kernels = executor.launches() - launched_before;
    stats.tune_seconds = chooser.tune_seconds();
    return outputs;
  }

  Function function;
  CompileOptions options;
  CompileContext context{.level = options.opt_level, .saver = MemorySaver(options.memory)};
  KernelChooser& chooser = context.chooser;
  CompileTimes& times = context.times;
  EagerExecutor executor{chooser};
  std::map<std::string, Executable> executables;
  std::set<std::string> prepared_eagerly;
  const Executable* last_executable = nullptr;
  // From a checkpoint, for the steps that have not been compiled yet.
  std::map<std::string, std::string> stored_ledgers;
  StepStats stats;
};

StepRunner::StepRunner(Function function, const CompileOptions& options)
    : state_(std::make_unique<State>(std::move(function), options)) {
  if (!state_->function) fail("Compiled: the function is empty");
  if (options.opt_level < 0 || options.opt_level > kHighestLevel) {
    fail("the optimisation level must be 0 to {}, not {}", kHighestLevel, options.opt_level);
  }
  if (options.workspace_limit.value_or(0) < 0) fail("the workspace limit cannot be negative");
  policy() = {options.fast_run, options.deterministic, options.workspace_limit, options.tf32};
  const MemoryOptions& memory = options.memory;
  if (options.eager && (memory.recompute || memory.quantize || memory.swap)) {
    fail(
        "recompute, quantize and swap are passes over a graph, and eager mode has none: choose "
        "another mode");
  }
  // The exact methods must leave the choice of kernels, and so the bits, as they are.
  policy().fuses_convolutions =
      (options.fast_run || memory.quantize) && !options.eager && options.opt_level == kHighestLevel;
  policy().insists_on_fusing = memory.quantize;
  // This is where the graph and the JIT, which do not know each other, meet.
  static std::once_flag once;
  std::call_once(once, [] { jit::add_kernels(KernelTable::global()); });
}

StepRunner::~StepRunner() = default;

KernelPolicy& StepRunner::policy() { return state_->chooser.policy(); }

void StepRunner::expect_bytes(int64_t bytes) { state_->context.expected_bytes = bytes; }

void StepRunner::split_over(const std::optional<UnitGrid>& grid) { state_->context.split = grid; }

void StepRunner::prepare(std::span<const TensorType> types, Device device) {
  if (state_->options.eager) {
    state_->prepare_eager(types, device);
  } else {
    state_->executable(types, device);
  }
}

Tensors StepRunner::run(TensorSpan inputs) {
  // Inside another function's trace, this one becomes a part of that graph.
  if (op_context().recorder != nullptr) {
    const ScopedValue taping(op_context().is_taping, true);
    const Autocast as_given(DType::kF32);
    return detached(state_->function(detached(inputs)));
  }
  const CompileOptions& options = state_->options;
  if (options.eager && !options.memory.budget) return state_->run_eager(inputs);
  const Types types = types_of(inputs);
  const Device device = device_of(inputs);
  int64_t& expected_bytes = state_->context.expected_bytes;
  const ScopedValue expected(expected_bytes, expected_bytes - bytes_of_inputs(types));
  if (!options.eager) return state_->executable(types, device).run(inputs);
  if (!state_->prepared_eagerly.contains(key_of(types, device)))
    state_->prepare_eager(types, device);
  return state_->run_eager(inputs);
}

const StepStats& StepRunner::stats() const { return state_->stats; }

std::map<std::string, int64_t> StepRunner::kernel_families() const {
  std::map<std::string, int64_t> counts;
  if (state_->last_executable == nullptr) return counts;
  for (const auto& [algorithm, workspace_bytes, kernel] : state_->last_executable->kernels()) {
    if (!algorithm.empty()) ++counts[algorithm.substr(0, algorithm.find(':'))];
  }
  return counts;
}

const std::vector<TuningRecord>& StepRunner::tuning() const { return state_->chooser.records(); }

AlgorithmChoices StepRunner::choices() const {
  AlgorithmChoices all = state_->chooser.choices();
  all.insert(state_->chooser.policy().remembered.begin(),
             state_->chooser.policy().remembered.end());
  return all;
}

// Two lines for each step: its key, and its ledger.
std::string StepRunner::quantizer_state() const {
  std::map<std::string, std::string> ledgers = state_->stored_ledgers;
  for (const auto& [key, executable] : state_->executables) {
    if (executable.ledger() != nullptr) ledgers[key] = executable.ledger()->state();
  }
  std::string text;
  for (const auto& [key, ledger] : ledgers) text += fmt::format("{}\n{}\n", key, ledger);
  return text;
}

void StepRunner::restore_quantizers(const std::string& state) {
  std::istringstream lines(state);
  for (std::string key, ledger; std::getline(lines, key) && std::getline(lines, ledger);) {
    state_->stored_ledgers[key] = ledger;
  }
}

Compiled::Compiled(Function function, const CompileOptions& options)
    : runner_(std::make_shared<StepRunner>(std::move(function), options)) {}

Tensors Compiled::operator()(const Tensors& inputs) const { return runner_->run(inputs); }

}  // namespace tandem
