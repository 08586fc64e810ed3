#include "graph/passes/passes.h"

#include "graph/memory/plan.h"
#include "tests/support/errors.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

// Runs the pass, and checks that the results have not changed.
Graph run_pass(Graph (*pass)(const Graph&), const Function& function, const Tensors& inputs,
               double tolerance = 0) {
  const Graph before = traced(function, inputs);
  Graph after = remove_dead_code(pass(before));
  EXPECT_TRUE(all_close(interpret(after, inputs), interpret(before, inputs), tolerance));
  return after;
}

Tensors matrix() { return {random_normal(f32({4, 6}), 1)}; }

TEST(Simplify, DropsIdentitiesAndRoundTrips) {
  const Graph graph = run_pass(
      simplify,
      [](TensorSpan in) {
        const Tensor one = sqrt(full({}, 2) * 0.5F);
        const Tensor x = reshape(reshape(in[0] * one - 0, {-1}), {4, 6}) / 1;
        const Tensor low = cast(x, DType::kBF16);
        return Tensors{cast(cast(low, DType::kF32), DType::kBF16)};
      },
      matrix());
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(count_ops(graph, "convert"), 1);
}

TEST(Simplify, KeepsWhatWouldChangeBits) {
  const Graph graph = run_pass(
      simplify,
      // Adding zero turns -0 into 0, and narrowing rounds.
      [](TensorSpan in) {
        return Tensors{in[0] + 0, cast(cast(in[0], DType::kBF16), DType::kF32)};
      },
      matrix());
  EXPECT_EQ(count_ops(graph, "add"), 1);
  EXPECT_EQ(count_ops(graph, "convert"), 2);
}

TEST(Simplify, LetsAMapBroadcastByItself) {
  const Graph graph = run_pass(
      simplify,
      [](TensorSpan in) { return Tensors{broadcast_to(sum(in[0], {0}), {4, 6}) * in[0]}; },
      matrix());
  EXPECT_EQ(count_ops(graph, "convert"), 0);
}

TEST(RemoveDeadCode, KeepsWhatOnlyAnUpdateNeeds) {
  Tensor state = full(f32({4, 6}), 0);
  const Graph graph = run_pass(
      remove_dead_code,
      [&](TensorSpan in) {
        tanh(exp(in[0]));
        state.assign(-in[0]);
        return Tensors{in[0]};
      },
      matrix());
  ASSERT_EQ(graph.nodes.size(), 1);
  EXPECT_EQ(count_ops(graph, "neg"), 1);
}

TEST(MergeDuplicates, MergesChainsButNotOtherAttributes) {
  const Graph graph = run_pass(
      merge_duplicates,
      [](TensorSpan in) {
        return Tensors{exp(in[0] * 2), exp(in[0] * 2), exp(in[0] * 2.0000002F)};
      },
      matrix());
  EXPECT_EQ(count_ops(graph, "exp"), 2);
}

TEST(FoldConstants, LeavesOnlyWhatDependsOnAnInputOrIsLarge) {
  const Graph graph = run_pass(
      fold_constants,
      [](TensorSpan in) {
        return Tensors{in[0] * sum(exp(full(f32({3}), 1))), full(f32({1 << 20}), 1)};
      },
      matrix());
  EXPECT_EQ(graph.nodes.size(), 2);
  EXPECT_EQ(graph.captures.size(), 1);
}

Graph fold_on_every_call(const Graph& graph) { return fold_batch_norm(graph, false); }
Graph fold_once(const Graph& graph) { return fold_batch_norm(graph, true); }

TEST(FoldBatchNorm, ScalesAWeightBeforeItIsRoundedToBF16) {
  const Tensor weight = random_normal(nhwc({4, 3, 3, 3}), 2);
  const Tensor scale = random_uniform(f32({4}), 3, 0.5F, 2);
  const Tensors inputs{random_normal(nhwc({2, 3, 9, 9}), 1)};
  for (const Tensor& given : {weight, cast(weight, DType::kBF16)}) {
    const Function function = [&](TensorSpan in) {
      const Autocast narrow(DType::kBF16);
      return Tensors{batch_norm_inference(conv2d(in[0], given), scale, -scale, scale, scale)};
    };
    const Graph graph = run_pass(fold_once, function, inputs, 2e-2);
    EXPECT_EQ(count_ops(graph, "normalize"), given.dtype() == DType::kF32 ? 0 : 1);
    EXPECT_EQ(count_ops(fold_on_every_call(traced(function, inputs)), "normalize"), 1);
  }
}

TEST(FoldBatchNorm, FoldsIntoALargeWeightOnlyIfThatIsDoneOnce) {
  const Tensor weight = random_normal(nhwc({40, 30, 3, 3}), 2);
  const Tensor scale = random_uniform(f32({40}), 3, 0.5F, 2);
  const Graph graph = traced(
      [&](TensorSpan in) {
        return Tensors{batch_norm_inference(conv2d(in[0], weight), scale, scale, scale, scale)};
      },
      {random_normal(nhwc({1, 30, 4, 4}), 1)});
  EXPECT_EQ(count_ops(fold_on_every_call(graph), "normalize"), 1);
  EXPECT_EQ(count_ops(fold_once(graph), "normalize"), 0);
}

TEST(FoldBatchNorm, FoldsOnlyIntoAConvolutionWithNoOtherReader) {
  const Tensors inputs{random_normal(nhwc({2, 3, 9, 9}), 1), random_normal(nhwc({4, 3, 3, 3}), 2),
                       random_uniform(f32({4}), 3, 0.5F, 2), random_normal(f32({4}), 4)};
  for (const bool is_shared : {false, true}) {
    const Function function = [&](TensorSpan in) {
      const Tensor y = conv2d(in[0], in[1], in[2]);
      const Tensor normal = batch_norm_inference(y, in[2], in[3], -in[3], in[2]);
      return Tensors{is_shared ? normal + y : normal};
    };
    const Graph graph = run_pass(fold_on_every_call, function, inputs, 1e-5);
    EXPECT_EQ(count_ops(graph, "normalize"), is_shared ? 1 : 0);
    EXPECT_EQ(count_ops(graph, "conv2d"), 1);
  }
}

TEST(Decompose, LeavesNoBatchNormOps) {
  ResidualStack stack(1, 8);
  const Graph graph =
      run_pass(decompose, stack.function(), {random_normal(nhwc({2, 8, 5, 5}), 1)}, 1e-4);
  EXPECT_EQ(count_ops(graph, "batch_norm") + count_ops(graph, "batch_norm_grad"), 0);
  EXPECT_EQ(count_ops(graph, "variance"), 2);
}

TEST(Schedule, UpdatesEachWeightAsSoonAsItsGradientExists) {
  // The weights are large beside the activations, so gradients that wait would set the peak.
  ResidualStack stack(4, 32);
  const Tensors inputs{random_normal(nhwc({2, 32, 2, 2}), 1)};
  const auto arena_bytes = [](const Graph& graph) {
    const Graph last = insert_copies(graph);
    EXPECT_EQ(count_ops(last, "copy"), 0);
    return plan_memory(last, std::vector<int64_t>(last.nodes.size()), false).arena_bytes;
  };
  EXPECT_LT(arena_bytes(run_pass(schedule, stack.function(), inputs)) * 3,
            arena_bytes(traced(stack.function(), inputs)));
}

TEST(InsertCopies, ProtectsACaptureThatIsReadAfterItsUpdateIsMade) {
  Tensor state = random_normal(f32({4, 6}), 2);
  for (const bool reads_later : {false, true}) {
    const Function function = [&](TensorSpan in) {
      const Tensor old_view = reshape(state, {6, 4});
      state.assign(state + in[0]);
      return Tensors{reads_later ? -old_view : -state};
    };
    EXPECT_EQ(count_ops(run_pass(insert_copies, function, matrix()), "copy"), reads_later ? 1 : 0);
  }
}

TEST(Verifier, CatchesEachKindOfFault) {
  const Graph good = traced([](TensorSpan in) { return Tensors{exp(-in[0])}; }, matrix());
  EXPECT_NO_THROW(verify(good));
  const auto verify_after = [&](void (*damage)(Graph&)) {
    return [=] {
      Graph graph = good;
      damage(graph);
      verify(graph);
    };
  };
  EXPECT_THAT(verify_after([](Graph& g) { g.nodes[0].inputs[0] = g.outputs[0]; }),
              FailsWith<Error>("neg uses %2 before"));
  EXPECT_THAT(verify_after([](Graph& g) { g.values[2].type = f32({3}); }),
              FailsWith<Error>("exp gives f32[4,6]"));
  EXPECT_THAT(verify_after([](Graph& g) { g.nodes[1].outputs[0] = 1; }),
              FailsWith<Error>("exactly once"));
  EXPECT_THAT(verify_after([](Graph& g) { g.outputs[0] = 7; }), FailsWith<Error>("%7"));
}

}  // namespace
}  // namespace tandem
