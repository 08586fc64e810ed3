#include "graph/compile/drafter.h"

#include <algorithm>
#include <unordered_set>

#include "graph/compile/pipeline.h"
#include "graph/fusion/fusion.h"
#include "graph/ir/pause.h"
#include "graph/passes/prelude.h"
#include "ops/defs/contraction.h"
#include "ops/defs/matmul.h"
#include "runtime/disk_cache.h"
#include "runtime/session.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

bool is_kernel(const Node& node) { return !node.is_view(); }
bool may_take_loops(const Node& node) {
  return is_one_of<Conv, ConvGradInput, ConvGradWeight, MatMul>(node.op);
}

// The forward pass is among them: for a library it would store an input that a pair may not hold.
std::unordered_set<std::string> problems_of_pairs(const Graph& fused) {
  std::unordered_set<std::string> texts;
  for (const auto& [of_input, of_weight] : find_gradient_pairs(fused)) {
    for (const NodeId id : {of_input, of_weight})
      texts.insert(as_timed({fused.nodes[id].op})[0].text());
    const auto& op = fused.nodes[of_input].op.get<Contraction>();
    const ConvGeometry conv(op.conv, op.conv_inputs);
    texts.insert(Problem{Conv{conv.options}, {conv.input, conv.weight}}.text());
  }
  return texts;
}

}  // namespace

void Drafter::timed(double& total, const std::function<void()>& work) const {
  const double tuned_before = chooser_.tune_seconds();
  const Stopwatch stopwatch;
  work();
  total += stopwatch.seconds() - (chooser_.tune_seconds() - tuned_before);
}

bool Drafter::fuses_convolutions(const Graph& graph) const {
  return chooser_.policy().fuses_convolutions && target_of(graph.device).fuses_into_convolutions;
}

// Packed weights are a second copy, which is not for those who are short of memory, nor for
// weights that get gradients and so change after every call.
bool Drafter::has_prelude(const Graph& graph) const {
  return fuses_convolutions(graph) && saver_.methods().empty() && find_pause(graph) == kNone &&
         !graph.cut;
}

KernelTasks Drafter::tasks_of(const Graph& graph, bool (*wants)(const Node&)) const {
  return {graph, wants, has_prelude(graph) ? steady_values(graph) : std::vector<bool>(), chooser_};
}

MemoryPlan Drafter::plan(const Graph& graph, std::span<const int64_t> workspace_bytes) const {
  return plan_memory(graph, workspace_bytes, reuses_inputs(level_));
}

int64_t Drafter::room_in(const Graph& graph) const {
  return is_dry_run() ? kAnyRoom : require_room(graph, plan(graph));
}

Graph Drafter::fused(const Graph& graph, std::vector<std::string> algorithms, IrDump& dump) const {
  return run_part(
      Part::kFuseIntoConvolutions, graph,
      {.level = level_, .algorithms = std::move(algorithms), .spares_memory = spares_memory_},
      dump);
}

Graph Drafter::with_fused_convolutions(const Graph& graph, const WorkspaceRoom& room,
                                       IrDump& dump) {
  KernelTasks tasks = tasks_of(graph, may_take_loops);
  // Of the layers that share a problem, the first stands for all.
  std::unordered_map<std::string, Op> with_loops;
  const Graph tentative = all_fused(graph);
  for (const Node& node : tentative.nodes) {
    if (is_one_of<Contraction>(node.op))
      with_loops.try_emplace(as_timed({node.op})[0].text(), node.op);
  }
  const std::unordered_set<std::string> paired =
      saver_.options().quantize ? std::unordered_set<std::string>() : problems_of_pairs(tentative);
  for (KernelTask& task : tasks.distinct) {
    const std::string key = Problem{task.problem.op, task.problem.inputs}.text();
    task.problem.would_be_paired = paired.contains(key);
    const auto found = with_loops.find(key);
    if (found != with_loops.end()) task.problem.with_loops = found->second;
  }
  Draft draft{.room = room};
  choose_kernels(tasks, draft);
  std::vector<std::string> algorithms;
  for (const int task : tasks.of_node) {
    const std::string name = task == kNone ? "" : tasks.distinct[task].choice.name;
    algorithms.push_back(chooser_.table().fuses(name) ? name : "");
  }
  return fused(graph, std::move(algorithms), dump);
}

Graph Drafter::ordered(Graph graph, IrDump& dump) const {
  const bool remakes =
      target_of(graph.device).fuses_into_convolutions && !fuses_convolutions(graph);
  return run_part(
      Part::kOrder, std::move(graph),
      {.level = level_, .may_quantize = saver_.options().quantize, .remakes_inputs = remakes},
      dump);
}

QuantizedGraph Drafter::saving(Graph scheduled, const Efforts& efforts, CostsOfKernels costs,
                               IrDump& dump) const {
  SavingPasses passes(saver_, efforts, reuses_inputs(level_), std::move(costs));
  Graph graph = run_part(Part::kSaveMemory, std::move(scheduled), {.saving = &passes}, dump);
  return {std::move(graph), passes.ledger()};
}

Graph Drafter::all_fused(const Graph& graph) {
  std::vector<std::string> any(graph.nodes.size());
  for (size_t i = 0; i < any.size(); ++i) {
    if (!may_take_loops(graph.nodes[i])) continue;
    const auto fusing = chooser_.table().list_fusing(problem_of(graph, graph.nodes[i]));
    if (!fusing.empty()) any[i] = fusing[0].name;
  }
  return fused(graph, std::move(any), no_dump_);
}

// Fusion saves memory, so a step is refused before tuning only if it could not fit with all of it.
int64_t Drafter::room_at_best(const Graph& graph, const Efforts& efforts) {
  if (is_dry_run()) return kAnyRoom;
  Graph best = ordered(all_fused(graph), no_dump_);
  return room_in(saving(std::move(best), efforts, usual_costs, no_dump_).graph);
}

Executable Drafter::compile_with(Graph graph, const Efforts& efforts, IrDump& dump) {
  std::optional<SplitGraph> split;
  if (fuses_convolutions(graph))
    graph = with_fused_convolutions(graph, same_room(room_at_best(graph, efforts)), dump);
  if (has_prelude(graph)) split = split_off_prelude(graph);
  const auto finish = [&](Graph whole, IrDump& shown) {
    QuantizedGraph step = saving(ordered(std::move(whole), shown), efforts, usual_costs, shown);
    Draft draft{.room = same_room(room_in(step.graph))};
    return make_executable(std::move(step), draft, shown);
  };
  if (!split) return finish(std::move(graph), dump);
  Executable executable = finish(std::move(split->rest), dump);
  executable.set_prelude(finish(std::move(split->prelude), no_dump_));
  return executable;
}

Draft Drafter::draft_of(const Graph& graph, WorkspaceRoom room, IrDump& dump) {
  Graph settled = fuses_convolutions(graph) ? with_fused_convolutions(graph, room, dump) : graph;
  return {ordered(std::move(settled), dump), std::move(room)};
}

QuantizedGraph Drafter::arranged(Draft& draft, const Efforts& efforts, IrDump& dump) {
  return saving(
      draft.graph, efforts, [&](const Graph& graph) { return costs_of(graph, draft); }, dump);
}

KernelCosts Drafter::costs_of(const Graph& graph, Draft& draft) {
  KernelTasks tasks = tasks_of(
      graph, [](const Node& node) { return is_kernel(node) && !is_one_of<Pause>(node.op); });
  choose_kernels(tasks, draft);
  KernelCosts costs = usual_costs(graph);
  costs.workspace_bytes = tasks.workspace_bytes();
  // What is quantised decides the results, so it must not depend on a timing.
  if (saver_.options().quantize) return costs;
  std::vector<std::optional<double>> timings;
  timings.reserve(tasks.distinct.size());
  for (const KernelTask& task : tasks.distinct) {
    std::optional<double>& total = timings.emplace_back(0);
    for (const Problem& part : as_timed(task.problem)) {
      const std::optional<double> seconds = chooser_.seconds_of(part);
      total = total && seconds ? std::optional(*total + *seconds) : std::nullopt;
    }
  }
  for (size_t id = 0; id < graph.nodes.size(); ++id) {
    if (tasks.of_node[id] != kNone)
      costs.seconds[id] = timings[tasks.of_node[id]].value_or(costs.seconds[id]);
  }
  return costs;
}

Candidate Drafter::choose(const KernelTask& task, int64_t room) {
  if (!saver_.options().budget) return chooser_.choose(task.problem, task.layer, room);
  if (std::optional<Candidate> pinned = chooser_.pinned(task.problem, task.layer))
    return *std::move(pinned);
  Candidate leanest = chooser_.leanest(task.problem);
  if (room >= leanest.workspace_bytes) return chooser_.choose(task.problem, task.layer, room);
  chooser_.adopt(task.problem, leanest);
  return leanest;
}

void Drafter::choose_kernels(KernelTasks& tasks, Draft& draft) {
  const auto is_timed = [&](const KernelTask& task) {
    return chooser_.tunes(task.problem) && !draft.choices.contains(task.key) &&
           draft.room(task.problem) >= 0 && !chooser_.choices().contains(task.problem.text());
  };
  const auto total = static_cast<int>(std::ranges::count_if(tasks.distinct, is_timed));
  int done = 0;
  timed(times_.kernels, [&] {
    for (KernelTask& task : tasks.distinct) {
      throw_if_interrupted();
      const bool counts = is_timed(task);
      const auto [choice, is_new] = draft.choices.try_emplace(task.key);
      if (is_new) choice->second = choose(task, draft.room(task.problem));
      task.choose(choice->second);
      if (!counts) continue;
      // Scratch operands of many sizes would otherwise pile up in the cache.
      if (saver_.options().budget) task.problem.device.backend().allocator().trim();
      ++done;
      show_progress("tuning", std::min(static_cast<double>(done) / total, 1.0),
                    fmt::format("convolution {}/{}", done, total));
    }
  });
}

Executable Drafter::make_executable(QuantizedGraph step, Draft& draft, IrDump& dump) {
  const Graph& graph = step.graph;
  KernelTasks tasks = tasks_of(graph, is_kernel);
  choose_kernels(tasks, draft);
  graph.device.backend().allocator().trim();
  MemoryPlan final_plan = plan(graph, tasks.workspace_bytes());
  if (is_dry_run()) {
    tasks.defer();
  } else {
    require_room(graph, final_plan);
    timed(times_.kernels, [&] { tasks.make(/*generated=*/false); });
    if (std::ranges::any_of(tasks.distinct,
                            [](const KernelTask& task) { return !task.prepared.kernel; })) {
      timed(times_.jit, [&] { tasks.make(/*generated=*/true); });
    }
  }
  DiskCache::flush_all();
  if (dump.is_on()) tasks.dump(graph, final_plan, dump);
  Executable executable(std::move(step.graph), tasks.kernels(), std::move(final_plan));
  executable.set_ledger(std::move(step.ledger));
  return executable;
}

}  // namespace tandem
