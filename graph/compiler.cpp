#include "graph/compiler.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <unordered_map>

#include "graph/memory/census.h"
#include "graph/passes/passes.h"
#include "graph/pipeline.h"
#include "graph/prelude.h"
#include "ops/defs/conv.h"
#include "runtime/disk_cache.h"
#include "runtime/stopwatch.h"

namespace tandem {
namespace {

// Nodes with the same problem share one kernel.
struct Task {
  Problem problem;
  std::string layer;
  Candidate choice;
  PreparedKernel prepared;
};

struct Tasks {
  std::vector<Task> distinct;
  // For each node. None for one that is left out, such as a view.
  std::vector<int> of_node;
};

Tasks list_tasks(const Graph& graph, const std::function<bool(const Node&)>& wants,
                 const std::vector<bool>& is_steady) {
  Tasks tasks;
  std::unordered_map<std::string, int> known;
  for (const Node& node : graph.nodes) {
    int& number = tasks.of_node.emplace_back(kNone);
    if (!wants(node)) continue;
    Problem problem = problem_of(graph, node);
    problem.has_steady_weight = is_one_of<Conv>(node.op) && is_steady[node.inputs[1]];
    const auto [entry, is_new] = known.try_emplace(problem.text(), static_cast<int>(known.size()));
    if (is_new) tasks.distinct.push_back({std::move(problem), node.origin.layer});
    number = entry->second;
  }
  return tasks;
}

void choose_kernels(std::vector<Task>& tasks, KernelChooser& chooser, int64_t room) {
  const auto is_tuned = [&](const Task& task) {
    return chooser.tunes(task.problem) && !chooser.choices().contains(task.problem.text());
  };
  const auto total = static_cast<int>(std::ranges::count_if(tasks, is_tuned));
  int done = 0;
  for (Task& task : tasks) {
    throw_if_interrupted();
    const bool counts = is_tuned(task);
    task.choice = chooser.choose(task.problem, task.layer, room);
    task.prepared.algorithm = task.choice.name;
    task.prepared.workspace_bytes = task.choice.workspace_bytes;
    if (counts && chooser.policy().on_progress) chooser.policy().on_progress(++done, total);
  }
}

// Uses plain threads: oneDNN would size a kernel made inside an OpenMP region for one thread.
void make_kernels(std::vector<Task>& tasks, bool generated) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < tasks.size(); i = next++) {
      if (static_cast<bool>(tasks[i].choice.source) != generated) continue;
      throw_if_interrupted();
      tasks[i].prepared = PreparedKernel(tasks[i].choice);
    }
  };
  std::vector<std::future<void>> helpers;
  const size_t threads = std::min<size_t>(cpu_threads(), tasks.size());
  for (size_t i = 1; i < threads; ++i) helpers.push_back(std::async(std::launch::async, work));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

void dump_kernels(const Graph& graph, const Tasks& tasks, const MemoryPlan& plan, IrDump& dump) {
  std::string text = fmt::format("# arena {}, lower bound {}\n", format_bytes(plan.arena_bytes),
                                 format_bytes(plan.lower_bound));
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    const Candidate& choice = tasks.distinct[tasks.of_node[id]].choice;
    text += fmt::format("{} kernel{} {} workspace {}", node.op.name(), tasks.of_node[id],
                        choice.name, choice.workspace_bytes);
    for (const ValueId output : node.outputs) {
      const auto& [area, index] = plan.places[output];
      constexpr std::array kAreas{"arena offset", "input", "capture", "output"};
      text += fmt::format(", %{} at {} {}", output, kAreas.at(static_cast<size_t>(area)), index);
    }
    text += '\n';
  }
  dump.write("launches.txt", text);
  for (size_t i = 0; i < tasks.distinct.size(); ++i) {
    const Candidate& choice = tasks.distinct[i].choice;
    if (choice.source) dump.write(fmt::format("kernel{}.mlir", i), choice.source());
    if (choice.ptx) dump.write(fmt::format("kernel{}.ptx", i), choice.ptx());
  }
}

void timed(double& total, auto&& work) {
  const Stopwatch stopwatch;
  work();
  total += stopwatch.seconds();
}

}  // namespace

MemoryPlan estimate_eager_memory(const Graph& graph) {
  const Graph copied = insert_copies(graph);
  MemoryPlan plan = plan_memory(copied, std::vector<int64_t>(copied.nodes.size()), false);
  plan.arena_bytes = plan.lower_bound;
  return plan;
}

int64_t require_room(const Graph& graph, const MemoryPlan& plan) {
  const std::shared_ptr<Arena> arena = Arena::of(graph.device);
  const std::unique_lock lock = arena->lock();
  // The captures exist already, and a larger arena would replace the present one.
  const int64_t available =
      graph.device.backend().allocator().available_bytes() + plan.capture_bytes + arena->bytes();
  if (plan.total_bytes() > available) {
    fail<OutOfMemory>(
        "out of memory: the step needs at least {} ({} of it for intermediate tensors), but {} has "
        "room for {}. Use a smaller batch or input.\nAt its peak it would hold:\n{}",
        format_bytes(plan.total_bytes()), format_bytes(plan.arena_bytes), graph.device.name(),
        format_bytes(available), describe_tensors(tensors_at_peak(graph, plan)));
  }
  return available - plan.total_bytes();
}

namespace {

class Compiler {
 public:
  Compiler(int level, KernelChooser& chooser, IrDump& dump, CompileTimes& times)
      : level_(level), chooser_(chooser), dump_(dump), times_(times) {}

  Executable compile(Graph graph) {
    timed(times_.plan, [&] { graph = rewrite(std::move(graph), level_, dump_); });
    if (!fuses_convolutions(graph)) return make_executable(std::move(graph), dump_);
    graph = with_fused_convolutions(graph);
    std::optional<SplitGraph> split;
    timed(times_.plan, [&] { split = split_off_prelude(graph); });
    if (!split) return make_executable(std::move(graph), dump_);
    Executable executable = make_executable(std::move(split->rest), dump_);
    executable.set_prelude(make_executable(std::move(split->prelude), no_dump_));
    return executable;
  }

 private:
  bool fuses_convolutions(const Graph& graph) const {
    return chooser_.policy().fuses_convolutions && graph.device == Device();
  }
  std::vector<bool> steady(const Graph& graph) const {
    return fuses_convolutions(graph) ? steady_values(graph)
                                     : std::vector<bool>(graph.values.size());
  }
  bool is_dry_run() const { return chooser_.policy().is_dry_run; }

  MemoryPlan plan(const Graph& graph, std::vector<int64_t> workspace_bytes = {}) const {
    workspace_bytes.resize(graph.nodes.size());
    MemoryPlan result;
    timed(times_.plan,
          [&] { result = plan_memory(graph, workspace_bytes, reuses_inputs(level_)); });
    return result;
  }

  // What memory leaves for a kernel's workspace.
  int64_t room_in(const Graph& graph) const {
    return is_dry_run() ? 0 : require_room(graph, plan(graph));
  }

  void untuned(const std::function<void()>& work) {
    const double tuned_before = chooser_.tune_seconds();
    timed(times_.kernels, work);
    times_.kernels -= chooser_.tune_seconds() - tuned_before;
  }

  Graph with_fused_convolutions(const Graph& graph) {
    const auto is_convolution = [](const Node& node) { return node.op.traits().is_tuned; };
    // Fusion saves memory, so a step is refused before tuning only if it could not fit with all of
    // it.
    Graph best_case;
    timed(times_.plan, [&] {
      const auto any = [&](const Node& node) {
        return is_one_of<Conv, ConvGradInput, ConvGradWeight>(node.op) ? "direct" : "";
      };
      best_case = arrange(fuse_convolutions(graph, any), level_, no_dump_);
    });
    const int64_t room = room_in(best_case);

    Tasks tasks;
    untuned([&] {
      tasks = list_tasks(graph, is_convolution, steady(graph));
      choose_kernels(tasks.distinct, chooser_, room);
    });
    const auto algorithm_of = [&](const Node& node) {
      const int task = tasks.of_node[&node - graph.nodes.data()];
      const std::string name = task == kNone ? "" : tasks.distinct[task].choice.name;
      return chooser_.table().fuses(name) ? name : "";
    };
    Graph fused;
    timed(times_.plan, [&] {
      fused = run_pass(
          "fuse_convolutions", [&] { return fuse_convolutions(graph, algorithm_of); }, dump_);
    });
    return fused;
  }

  Executable make_executable(Graph graph, IrDump& dump) {
    timed(times_.plan, [&] { graph = arrange(std::move(graph), level_, dump); });
    const int64_t room = room_in(graph);

    Tasks tasks;
    untuned([&] {
      tasks = list_tasks(graph, [](const Node& node) { return !node.is_view(); }, steady(graph));
      choose_kernels(tasks.distinct, chooser_, room);
      graph.device.backend().allocator().trim();
      if (!is_dry_run()) make_kernels(tasks.distinct, /*generated=*/false);
    });
    const auto is_unmade = [](const Task& task) { return !task.prepared.kernel; };
    if (!is_dry_run() && std::ranges::any_of(tasks.distinct, is_unmade)) {
      timed(times_.jit, [&] {
        make_kernels(tasks.distinct, /*generated=*/true);
        DiskCache::flush_all();
      });
    }

    std::vector<PreparedKernel> kernels(graph.nodes.size());
    std::vector<int64_t> workspace_bytes(graph.nodes.size());
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (tasks.of_node[id] != kNone) kernels[id] = tasks.distinct[tasks.of_node[id]].prepared;
      workspace_bytes[id] = kernels[id].workspace_bytes;
    }
    MemoryPlan final_plan = plan(graph, std::move(workspace_bytes));
    if (!is_dry_run()) require_room(graph, final_plan);
    if (dump.is_on()) dump_kernels(graph, tasks, final_plan, dump);
    return {std::move(graph), std::move(kernels), std::move(final_plan)};
  }

  int level_;
  KernelChooser& chooser_;
  IrDump& dump_;
  IrDump no_dump_;
  CompileTimes& times_;
};

}  // namespace

Executable compile_graph(Graph graph, int level, KernelChooser& chooser, IrDump& dump,
                         CompileTimes& times) {
  return Compiler(level, chooser, dump, times).compile(std::move(graph));
}

}  // namespace tandem
