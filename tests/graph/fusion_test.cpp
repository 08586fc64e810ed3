#include "graph/fusion/fusion.h"

#include "graph/passes/passes.h"
#include "ops/defs/fused.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

// On the reference, whose tanh is the same whether or not an earlier test has loaded the JIT.
Graph after_fusion(const Function& function, Tensors inputs) {
  for (Tensor& input : inputs) {
    input = Tensor::from_values(input.type(), input.values(), Device("reference"));
  }
  const Graph before = traced(function, inputs);
  Graph after = fuse(before);
  EXPECT_TRUE(all_close(interpret(after, inputs), interpret(before, inputs), 0));
  return after;
}

// How many times the fused kernels read or write a tensor of this size.
int64_t passes_over_memory(const Graph& graph, int64_t elements) {
  int64_t passes = 0;
  for (const Node& node : graph.nodes) {
    if (node.op.get_if<Fused>() == nullptr) continue;
    for (const auto* values : {&node.inputs, &node.outputs}) {
      passes += std::ranges::count(*values, elements,
                                   [&](ValueId v) { return graph.type(v).elements(); });
    }
  }
  return passes;
}

Tensors matrices(int count) {
  Tensors all;
  for (int i = 0; i < count; ++i) all.push_back(random_normal(f32({5, 24}), i));
  return all;
}

TEST(Fusion, OneKernelTakesMapsBroadcastsCastsAndSiblingReductions) {
  const Graph graph = after_fusion(
      [](TensorSpan in) {
        const Tensor y = cast(relu(in[0] * 2 + in[1]), DType::kBF16);
        return Tensors{y, sum(y * in[0], {0}), max(in[0], {0})};
      },
      {matrices(1)[0], random_normal(f32({24}), 5)});
  EXPECT_EQ(count_ops(graph, "fused"), 1);
  EXPECT_EQ(passes_over_memory(graph, 120), 2);
}

TEST(Fusion, ReductionsOverOtherAxesRunApart) {
  const Graph graph = after_fusion(
      [](TensorSpan in) { return Tensors{sum(in[0], {0}), sum(in[0], {1})}; }, matrices(1));
  EXPECT_EQ(count_ops(graph, "fused"), 2);
}

TEST(Fusion, NeverMakesACycleThroughALibraryOp) {
  const Graph graph = after_fusion(
      [](TensorSpan in) {
        const Tensor y = tanh(in[0]);
        return Tensors{y + matmul(y, in[1])};
      },
      {matrices(1)[0], random_normal(f32({24, 24}), 1)});
  EXPECT_EQ(count_ops(graph, "fused"), 2);
}

TEST(Fusion, RemakesACheapValueButStoresAnExpensiveOne) {
  const auto passes = [](Tensor (*map)(const Tensor&)) {
    const Function function = [=](TensorSpan in) {
      const Tensor y = map(in[0]);
      return Tensors{y - sum(y, {1}, KeepDims::kYes)};
    };
    return passes_over_memory(after_fusion(function, matrices(1)), 120);
  };
  EXPECT_EQ(passes(relu), 3);
  EXPECT_EQ(passes(tanh), 4);
}

TEST(Fusion, SplitsWhatIsTooLargeForOneKernel) {
  const Function long_chain = [](TensorSpan in) {
    Tensor x = in[0];
    for (int i = 1; i <= 300; ++i) x = x * 0.5F + static_cast<float>(i);
    return Tensors{x};
  };
  EXPECT_THAT(count_ops(after_fusion(long_chain, matrices(1)), "fused"),
              testing::AllOf(testing::Gt(4), testing::Lt(20)));
  const Function wide_sum = [](TensorSpan in) {
    Tensor total = in[0];
    for (const Tensor& term : in.subspan(1)) total = total + term;
    return Tensors{total};
  };
  EXPECT_EQ(count_ops(after_fusion(wide_sum, matrices(50)), "fused"), 2);
}

TEST(Fusion, AResidualBlockMakesTheFewestPassesOverItsActivations) {
  const Tensors inputs{random_normal(nhwc({2, 16, 6, 5}), 1)};
  const auto step = [&](int blocks) {
    ResidualStack stack(blocks, 16);
    const Graph graph = optimized(stack.function(), inputs, 3);
    for (const Node& node : graph.nodes) {
      EXPECT_TRUE(node.op.get_if<Fused>() != nullptr || !node.op.is_loop()) << node.op.name();
    }
    return passes_over_memory(graph, inputs[0].type().elements());
  };
  // Batch norm and ReLU: 1 for the statistics and 2 to apply them; backwards, 2 for the sums and 3
  // for the gradient, with the mask remade. With the residual: 1 and 3; backwards 4 and 3, with the
  // mask as bits.
  EXPECT_EQ(step(4) - step(3), 8 + 11);
}

TEST(Fusion, KeepsEachValuesTagAndEachKernelsOrigin) {
  const Graph graph = after_fusion(
      [](TensorSpan in) {
        const LayerName block("block");
        const LayerName act("act");
        return Tensors{relu(-in[0])};
      },
      matrices(1));
  EXPECT_EQ(graph.nodes.at(0).origin.layer, "block.act");
  EXPECT_EQ(graph.values[graph.outputs[0]].tag.op, "relu");
  EXPECT_EQ(graph.values[graph.outputs[0]].tag.call, 1);
}

}  // namespace
}  // namespace tandem
