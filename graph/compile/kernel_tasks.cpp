#include "graph/compile/kernel_tasks.h"

#include <atomic>
#include <future>
#include <unordered_map>

#include "graph/run/executable.h"
#include "ops/defs/gradient_pair.h"
#include "ops/defs/matmul.h"
#include "ops/kernels/table.h"
#include "runtime/session.h"

namespace tandem {

namespace {

bool multiplies_by_weight(const Problem& problem) {
  const auto* product = problem.op.get_if<MatMul>();
  return product != nullptr ? problem.is_tuned() && !product->transpose_a
                            : is_one_of<Conv>(problem.op);
}

class DeferredKernel final : public Kernel {
 public:
  explicit DeferredKernel(const Candidate& candidate) : make_(candidate.make) {}

  void run(const KernelArgs& args) override {
    if (!kernel_) kernel_ = make_();
    kernel_->run(args);
  }

 private:
  std::function<std::unique_ptr<Kernel>()> make_;
  std::unique_ptr<Kernel> kernel_;
};

}  // namespace

void KernelTask::choose(Candidate candidate) {
  choice = std::move(candidate);
  prepared.algorithm = choice.name;
  prepared.workspace_bytes = choice.workspace_bytes;
  prepared.traffic = choice.traffic;
}

std::vector<Problem> as_timed(const Problem& problem) {
  const auto plain = [&](const Contraction& fused) {
    return Problem{fused.conv, fused.conv_inputs, fused.conv.infer(fused.conv_inputs),
                   problem.device};
  };
  if (const auto* pair = problem.op.get_if<GradientPair>())
    return {plain(pair->of_input), plain(pair->of_weight)};
  const auto* fused = problem.op.get_if<Contraction>();
  return {fused != nullptr ? plain(*fused) : problem};
}

std::vector<LayerProblem> tuned_problems(const Graph& graph) {
  std::vector<LayerProblem> problems;
  for (const Node& node : graph.nodes) {
    Problem problem = problem_of(graph, node);
    if (problem.is_tuned()) problems.push_back({std::move(problem), node.origin.layer});
  }
  return problems;
}

KernelTasks::KernelTasks(const Graph& graph, const std::function<bool(const Node&)>& wants,
                         const std::vector<bool>& is_steady, const KernelChooser& chooser) {
  std::unordered_map<std::string, int> known;
  for (const Node& node : graph.nodes) {
    int& number = of_node.emplace_back(kNone);
    if (!wants(node)) continue;
    Problem problem = problem_of(graph, node);
    problem.has_steady_weight =
        !is_steady.empty() && multiplies_by_weight(problem) && is_steady[node.inputs[1]];
    const auto [entry, is_new] = known.try_emplace(chooser.key_of(problem, node.origin.layer),
                                                   static_cast<int>(known.size()));
    if (is_new) distinct.push_back({std::move(problem), node.origin.layer, entry->first});
    number = entry->second;
  }
}

// Uses plain threads: oneDNN would size a kernel made inside an OpenMP region for one thread.
void KernelTasks::make(bool generated) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < distinct.size(); i = next++) {
      if (static_cast<bool>(distinct[i].choice.source) != generated) continue;
      throw_if_interrupted();
      distinct[i].prepared = PreparedKernel(distinct[i].choice);
    }
  };
  std::vector<std::future<void>> helpers;
  const size_t threads = std::min<size_t>(cpu_threads(), distinct.size());
  for (size_t i = 1; i < threads; ++i)
    helpers.push_back(std::async(std::launch::async, in_this_session(work)));
  work();
  for (std::future<void>& helper : helpers) helper.get();
}

void KernelTasks::defer() {
  for (KernelTask& task : distinct)
    task.prepared.kernel = std::make_shared<DeferredKernel>(task.choice);
}

std::vector<PreparedKernel> KernelTasks::kernels() const {
  std::vector<PreparedKernel> all;
  all.reserve(of_node.size());
  for (const int task : of_node)
    all.push_back(task == kNone ? PreparedKernel() : distinct[task].prepared);
  return all;
}

std::vector<int64_t> KernelTasks::workspace_bytes() const {
  std::vector<int64_t> all;
  all.reserve(of_node.size());
  for (const int task : of_node)
    all.push_back(task == kNone ? 0 : distinct[task].choice.workspace_bytes);
  return all;
}

void KernelTasks::dump(const Graph& graph, const MemoryPlan& plan, IrDump& dump) const {
  std::string text = fmt::format("# arena {}, lower bound {}\n", format_bytes(plan.arena_bytes),
                                 format_bytes(plan.lower_bound));
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    if (node.is_view()) continue;
    const Candidate& choice = distinct[of_node[id]].choice;
    text += fmt::format("{} kernel{} {} workspace {}", node.op.name(), of_node[id], choice.name,
                        choice.workspace_bytes);
    for (const ValueId output : node.outputs) {
      const auto& [area, index] = plan.places[output];
      constexpr std::array kAreas{"arena offset", "input", "capture", "output"};
      text += fmt::format(", %{} at {} {}", output, kAreas.at(static_cast<size_t>(area)), index);
    }
    text += '\n';
  }
  dump.write("launches.txt", text);
  for (size_t i = 0; i < distinct.size(); ++i) {
    const Candidate& choice = distinct[i].choice;
    if (choice.source) dump.write(fmt::format("kernel{}.mlir", i), choice.source());
    if (choice.ptx) dump.write(fmt::format("kernel{}.ptx", i), choice.ptx());
  }
}

}  // namespace tandem
