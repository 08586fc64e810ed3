#include "graph/compile/compiler.h"

#include <algorithm>
#include <unordered_map>

#include "graph/compile/kernel_tasks.h"
#include "graph/compile/pipeline.h"
#include "graph/compile/room.h"
#include "graph/ir/pause.h"
#include "graph/passes/prelude.h"
#include "graph/saving/estimate.h"
#include "ops/defs/conv.h"
#include "ops/defs/matmul.h"
#include "runtime/disk_cache.h"
#include "runtime/session.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

constexpr int64_t kAnyRoom = std::numeric_limits<int64_t>::max();
// Workspaces may take this share of a budget, even where a step must save memory to afford them.
constexpr int64_t kWorkspaceShare = 16;

bool is_kernel(const Node& node) { return !node.is_view(); }
bool may_take_loops(const Node& node) {
  return is_one_of<Conv, ConvGradInput, ConvGradWeight, MatMul>(node.op);
}

class Compiler {
 public:
  Compiler(CompileContext& context, IrDump& dump)
      : level_(context.level),
        chooser_(context.chooser),
        saver_(context.saver),
        times_(context.times),
        expected_bytes_(context.expected_bytes),
        split_(context.split),
        split_load_(context.split_load),
        dump_(dump) {}

  Executable compile(Graph graph) {
    const double counted_before = seconds_counted();
    const Stopwatch stopwatch;
    // A folder that will not do is refused before any long work.
    saver_.drop_swap_if_unusable(graph.device);
    if (dump_.is_on()) dump_.write("trace.txt", to_text(graph));
    const PipelineJob job{.level = level_, .split = split_, .split_load = &split_load_};
    graph = run_part(Part::kRewrite, std::move(graph), job, dump_);
    chooser_.check_pins(tuned_problems(graph));
    Executable executable = saver_.options().budget ? within_budget(graph, *saver_.options().budget)
                                                    : with_no_budget(std::move(graph));
    times_.plan += stopwatch.seconds() - (seconds_counted() - counted_before);
    return executable;
  }

 private:
  // A graph whose convolutions are settled and whose nodes are in order, with the kernels so far.
  struct Draft {
    Graph graph;
    // The most workspace for a kernel that can do with less. With none, nothing is timed.
    int64_t room = 0;
    std::unordered_map<std::string, Candidate> choices;
  };

  double seconds_counted() const { return times_.jit + times_.kernels + chooser_.tune_seconds(); }
  void timed(double& total, const std::function<void()>& work) const {
    const double tuned_before = chooser_.tune_seconds();
    const Stopwatch stopwatch;
    work();
    total += stopwatch.seconds() - (chooser_.tune_seconds() - tuned_before);
  }

  bool is_dry_run() const { return chooser_.policy().is_dry_run; }
  bool fuses_convolutions(const Graph& graph) const {
    return chooser_.policy().fuses_convolutions && target_of(graph.device).fuses_into_convolutions;
  }
  // These two leave so little saved that the tensors in use make up the peak.
  bool spares_memory() const { return saver_.options().quantize || saver_.options().swap; }
  // Packed weights are a second copy, which is not for those who are short of memory, nor for
  // weights that get gradients and so change after every call.
  bool has_prelude(const Graph& graph) const {
    return fuses_convolutions(graph) && saver_.methods().empty() && find_pause(graph) == kNone &&
           !graph.cut;
  }
  KernelTasks tasks_of(const Graph& graph, bool (*wants)(const Node&)) const {
    return {graph, wants, has_prelude(graph) ? steady_values(graph) : std::vector<bool>(),
            chooser_};
  }

  MemoryPlan plan(const Graph& graph, std::span<const int64_t> workspace_bytes = {}) const {
    return plan_memory(graph, workspace_bytes, reuses_inputs(level_));
  }
  // What memory leaves for a kernel's workspace.
  int64_t room_in(const Graph& graph) const {
    return is_dry_run() ? kAnyRoom : require_room(graph, plan(graph));
  }

  Graph fused(const Graph& graph, std::vector<std::string> algorithms, IrDump& dump) const {
    return run_part(
        Part::kFuseIntoConvolutions, graph,
        {.level = level_, .algorithms = std::move(algorithms), .spares_memory = spares_memory()},
        dump);
  }

  Graph ordered(Graph graph, IrDump& dump) const {
    const bool remakes =
        target_of(graph.device).fuses_into_convolutions && !fuses_convolutions(graph);
    return run_part(Part::kOrder, std::move(graph), {.level = level_, .remakes_inputs = remakes},
                    dump);
  }

  QuantizedGraph arranged(Graph scheduled, const Efforts& efforts, IrDump& dump) const {
    SavingPasses saving(saver_, efforts, reuses_inputs(level_));
    Graph graph = run_part(Part::kSaveMemory, std::move(scheduled), {.saving = &saving}, dump);
    return {std::move(graph), saving.ledger()};
  }

  Executable with_no_budget(Graph graph) {
    std::optional<SplitGraph> split;
    if (fuses_convolutions(graph))
      graph = with_fused_convolutions(graph, room_at_best(graph), dump_);
    if (has_prelude(graph)) split = split_off_prelude(graph);
    const auto finish = [&](Graph whole, IrDump& dump) {
      QuantizedGraph step = arranged(ordered(std::move(whole), dump), saver_.in_full(), dump);
      Draft draft{.room = room_in(step.graph)};
      return make_executable(std::move(step), draft, dump);
    };
    if (!split) return finish(std::move(graph), dump_);
    Executable executable = finish(std::move(split->rest), dump_);
    executable.set_prelude(finish(std::move(split->prelude), no_dump_));
    return executable;
  }

  // Fusion saves memory, so a step is refused before tuning only if it could not fit with all of
  // it.
  int64_t room_at_best(const Graph& graph) {
    if (is_dry_run()) return kAnyRoom;
    std::vector<std::string> any(graph.nodes.size());
    for (size_t i = 0; i < any.size(); ++i) {
      if (!may_take_loops(graph.nodes[i])) continue;
      const auto fusing = chooser_.table().list_fusing(problem_of(graph, graph.nodes[i]));
      if (!fusing.empty()) any[i] = fusing[0].name;
    }
    Graph best = ordered(fused(graph, std::move(any), no_dump_), no_dump_);
    return room_in(arranged(std::move(best), saver_.in_full(), no_dump_).graph);
  }

  // The kernels with the least workspace show what can be had at all, before anything is timed.
  // They are also what is left if the faster ones turn out not to fit.
  Executable within_budget(const Graph& graph, int64_t budget) {
    const int64_t beside = bytes_beside(graph) + expected_bytes_;
    Draft lean = draft_of(graph, 0, no_dump_);
    EffortSearch lean_search = search_in(lean);
    const int64_t for_step = budget - beside;
    const int64_t exact = lean_search.outcome({}).bytes;
    int64_t room = for_step - exact;
    if (room < budget / kWorkspaceShare) {
      const int64_t least = room < 0 ? lean_search.outcome(lean_search.smallest()).bytes : exact;
      if (least > for_step) throw OverBudget(budget, least + beside, describe_methods());
      room = std::min(for_step - least, budget / kWorkspaceShare);
    }
    if (!is_dry_run()) {
      const Efforts efforts = exact <= for_step ? Efforts() : lean_search.smallest();
      room = std::min(room, room_in(arranged(lean.graph, efforts, no_dump_).graph));
    }

    Draft fast = draft_of(graph, room, dump_);
    const std::optional<Efforts> efforts = search_in(fast).fastest_within(for_step);
    Draft& draft = efforts ? fast : lean;
    const Efforts chosen = efforts ? *efforts : lean_search.fastest_within(for_step).value();
    return make_executable(arranged(draft.graph, chosen, dump_), draft, dump_);
  }

  std::string describe_methods() const {
    std::vector<std::string_view> names;
    for (const Method method : saver_.methods()) names.push_back(kMethodNames.at(method));
    return fmt::format("with {}", fmt::join(names, "+"));
  }

  Draft draft_of(const Graph& graph, int64_t room, IrDump& dump) {
    return {ordered(fuses_convolutions(graph) ? with_fused_convolutions(graph, room, dump) : graph,
                    dump),
            room};
  }

  EffortSearch search_in(Draft& draft) {
    return {saver_.methods(), [this, &draft](const Efforts& efforts) -> EffortSearch::Outcome {
              const Graph graph = arranged(draft.graph, efforts, no_dump_).graph;
              const int64_t swapped = savings_in(graph).swapped_bytes;
              if (swapped > 0 && swapped > saver_.swap_space(graph.device)->capacity())
                return {kAnyRoom};
              KernelTasks tasks = tasks_of(graph, is_kernel);
              choose_kernels(tasks, draft);
              return {plan(graph, tasks.workspace_bytes()).total_bytes(), estimated_seconds(graph)};
            }};
  }

  Candidate choose(const KernelTask& task, int64_t room) {
    if (!saver_.options().budget) return chooser_.choose(task.problem, task.layer, room);
    if (std::optional<Candidate> pinned = chooser_.pinned(task.problem, task.layer))
      return *std::move(pinned);
    Candidate leanest = chooser_.leanest(task.problem);
    return room <= 0
               ? leanest
               : chooser_.choose(task.problem, task.layer, std::max(room, leanest.workspace_bytes));
  }

  void choose_kernels(KernelTasks& tasks, Draft& draft) {
    const auto is_timed = [&](const KernelTask& task) {
      return draft.room > 0 && chooser_.tunes(task.problem) &&
             !chooser_.choices().contains(task.problem.text());
    };
    const auto total = static_cast<int>(std::ranges::count_if(tasks.distinct, is_timed));
    int done = 0;
    timed(times_.kernels, [&] {
      for (KernelTask& task : tasks.distinct) {
        throw_if_interrupted();
        const bool counts = is_timed(task);
        const auto [choice, is_new] = draft.choices.try_emplace(task.key);
        if (is_new) choice->second = choose(task, draft.room);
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

  Graph with_fused_convolutions(const Graph& graph, int64_t room, IrDump& dump) {
    KernelTasks tasks = tasks_of(graph, may_take_loops);
    Draft draft{.room = room};
    choose_kernels(tasks, draft);
    std::vector<std::string> algorithms;
    for (const int task : tasks.of_node) {
      const std::string name = task == kNone ? "" : tasks.distinct[task].choice.name;
      algorithms.push_back(chooser_.table().fuses(name) ? name : "");
    }
    return fused(graph, std::move(algorithms), dump);
  }

  Executable make_executable(QuantizedGraph step, Draft& draft, IrDump& dump) {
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

  int level_;
  KernelChooser& chooser_;
  MemorySaver& saver_;
  CompileTimes& times_;
  int64_t expected_bytes_;
  const std::optional<UnitGrid>& split_;
  SplitLoad& split_load_;
  IrDump& dump_;
  IrDump no_dump_;
};

}  // namespace

Executable compile_graph(Graph graph, CompileContext& context, IrDump& dump) {
  return Compiler(context, dump).compile(std::move(graph));
}

}  // namespace tandem
