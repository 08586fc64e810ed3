#pragma once

#include <gmock/gmock.h>

#include "graph/compile/pipeline.h"
#include "graph/fusion/fusion.h"
#include "integration/api/step_runner.h"
#include "ops/cpu/simd/imitated_pairs.h"
#include "ops/tuning/chooser.h"
#include "tests/support/graphs.h"

namespace tandem {

inline const CompileOptions kJit{.opt_level = kHighestLevel, .fast_run = true};

inline std::string own_algorithm(const Graph& graph, const Node& node,
                                 bool prefers_winograd = true) {
  if (!problem_of(graph, node).is_tuned()) return {};
  std::string chosen;
  KernelTable::global().list(problem_of(graph, node), [&](const Candidate& candidate) {
    if (KernelTable::global().fuses(candidate.name)) chosen = candidate.name;
    return chosen.empty() || prefers_winograd;
  });
  return chosen;
}

inline Graph rewritten(const Function& function, const Tensors& inputs) {
  IrDump no_dump;
  return run_part(Part::kRewrite, traced(function, inputs), {.level = kHighestLevel}, no_dump);
}

inline Graph fused(const Graph& graph) {
  Graph result =
      fuse_convolutions(graph, [&](const Node& node) { return own_algorithm(graph, node); });
  verify(result);
  return result;
}

class FusedConvolutions : public testing::Test {
 protected:
  void SetUp() override {
    // Making a runner adds the JIT's kernels.
    const StepRunner runner([](TensorSpan) { return Tensors{}; }, kJit);
    const Tensors inputs{full(nhwc({1, 1, 1, 1}), 0)};
    const Graph graph = traced([](TensorSpan in) { return Tensors{conv2d(in[0], in[0])}; }, inputs);
    if (own_algorithm(graph, graph.nodes.back()).empty()) GTEST_SKIP() << "this CPU lacks AVX2";
  }
  void TearDown() override {
    simd::imitated::is_on = false;
    set_cpu_threads(threads_);
  }

  // Timing would choose by chance on such small problems, so each choice is pinned.
  static void pin(
      StepRunner& runner, const Function& function, const Tensors& inputs,
      const std::function<std::string(const Graph&, const Node&)>& choose =
          [](const Graph& graph, const Node& node) { return own_algorithm(graph, node); }) {
    const Graph graph = rewritten(function, inputs);
    for (const Node& node : graph.nodes) {
      Problem problem = problem_of(graph, node);
      if (!problem.is_tuned()) continue;
      const std::string name = choose(graph, node);
      for (const bool is_steady : {false, true}) {
        problem.has_steady_weight = is_steady;
        runner.policy().remembered[problem.text()] = name;
      }
    }
  }

 private:
  int threads_ = cpu_threads();
};

}  // namespace tandem
