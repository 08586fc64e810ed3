// Kernels that do the work of several fused convolutions: chains, and pairs of gradients.
#include <cmath>

#include "graph/passes/prelude.h"
#include "ops/defs/functions.h"
#include "runtime/random.h"
#include "tests/graph/fused_convolutions.h"

namespace tandem {
namespace {

using JoinedConvolutions = FusedConvolutions;

// An expansion, a depthwise layer and a projection, each with a batch norm.
class InvertedBlock {
 public:
  InvertedBlock(uint64_t seed, DType dtype) : dtype_(dtype) {
    Random random{seed};
    const auto pick = [&](std::vector<int64_t> choices) {
      return choices[random.below(std::ssize(choices))];
    };
    const int64_t thin = pick({3, 16, 24, 40, 72});
    const int64_t wide = pick({21, 32, 96, 144, 328, 600});
    const int64_t window = pick({3, 3, 5, 2});
    const int64_t stride = pick({1, 1, 2});
    const int64_t before = window / 2;
    const int64_t after = window - 1 - before;
    options_ = {{stride, stride}, {before, before, after, after}, {1, 1}, wide};
    for (const Shape& shape :
         {Shape{wide, thin, 1, 1}, {wide, 1, window, window}, {thin, wide, 1, 1}}) {
      const auto taps = static_cast<float>(shape[1] * shape[2] * shape[3]);
      weights.push_back(trainable(random_normal(nhwc(shape), seed, 1 / std::sqrt(taps))));
      scales_.push_back(random_uniform(f32({shape[0]}), seed, 0.5F, 1.5F));
    }
    const int64_t largest = wide > 200 ? 24 : 70;
    image = random_normal(
        nhwc({pick({1, 2, 6}), thin, 12 + random.below(largest), 3 + random.below(largest)}), seed);
  }

  Tensor operator()(const Tensor& x, bool trains) const {
    const Autocast autocast(dtype_);
    const auto layer = [&](const Tensor& source, int number, const ConvOptions& options = {}) {
      const Tensor y = conv2d(source, weights[number], {}, options);
      const Tensor& scale = scales_[number];
      return trains ? batch_norm_training(y, scale, scale).output
                    : batch_norm_inference(y, scale, scale, -scale, scale);
    };
    const Tensor y = layer(relu(layer(clamp(layer(x, 0), 0, 6), 1, options_)), 2);
    return y.shape() == x.shape() ? y + x : y;
  }

  Tensors weights;
  Tensor image;

 private:
  DType dtype_;
  ConvOptions options_;
  Tensors scales_;
};

TEST_F(JoinedConvolutions, AChainGivesTheBitsOfItsLinks) {
  std::set<int64_t> kernel_counts;
  for (uint64_t seed = 0; seed < random_case_count(30); ++seed) {
    set_cpu_threads(1 + static_cast<int>(seed % 3));
    simd::imitated::is_on = seed % 8 == 1;
    const DType dtype = seed % 2 == 1 ? DType::kBF16 : DType::kF32;
    const InvertedBlock block(seed, dtype);
    const Function function = [&](TensorSpan in) { return Tensors{block(in[0], false)}; };
    const Tensors inputs{block.image};
    const std::optional<SplitGraph> split = split_off_prelude(fused(rewritten(function, inputs)));
    ASSERT_TRUE(split);
    const Graph chained = chain_convolutions(split->rest);
    verify(chained);
    Tensors prepared = interpret(split->prelude, {});
    for (const Capture& capture : split->prelude.captures) {
      if (capture.update == kNone) continue;
      Tensor(capture.tensor).assign(prepared.front());
      prepared.erase(prepared.begin());
    }
    EXPECT_TRUE(all_close(interpret(chained, inputs), interpret(split->rest, inputs), 0)) << seed;

    StepRunner runner(function, kJit);
    pin(runner, function, inputs);
    EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), dtype == DType::kF32 ? 1e-5 : 2e-2))
        << seed;
    kernel_counts.insert(runner.kernel_families()["fused"]);
  }
  EXPECT_THAT(kernel_counts, testing::IsSupersetOf({1, 2}));
}

TEST_F(JoinedConvolutions, AChainEndsAtAnImageThatSomethingElseReads) {
  const Tensor wide = random_normal(nhwc({32, 8, 1, 1}), 1);
  const Tensor filter = random_normal(nhwc({32, 1, 3, 3}), 2);
  const Tensor thin = random_normal(nhwc({8, 32, 1, 1}), 3);
  const Function function = [&](TensorSpan in) {
    const Tensor expanded = relu(conv2d(in[0], wide));
    return Tensors{conv2d(conv2d(expanded, filter, {}, {.groups = 32}), thin), expanded};
  };
  const Tensors inputs{random_normal(nhwc({2, 8, 20, 20}), 4)};
  set_cpu_threads(2);
  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), 1e-5));
  EXPECT_EQ(runner.kernel_families()["fused"], 2);
}

TEST_F(JoinedConvolutions, APairGivesBothGradients) {
  int64_t pairs = 0;
  for (uint64_t seed = 0; seed < random_case_count(24); ++seed) {
    set_cpu_threads(std::array{1, 2, 3, 16}.at(seed / 2 % 4));
    simd::imitated::is_on = seed % 8 == 1;
    const DType dtype = seed % 2 == 1 ? DType::kBF16 : DType::kF32;
    const InvertedBlock block(seed, dtype);
    const Tensor shift = trainable(full(f32({1, block.image.dim(1), 1, 1}), 0.5F));
    const Function function = [&](TensorSpan in) {
      const Tensor y = block(in[0] + shift, true);
      Tensors parameters = block.weights;
      parameters.push_back(shift);
      return grad(mean(y * in[1]), parameters);
    };
    const Tensors inputs{block.image, random_normal(nhwc(block(block.image, true).shape()), 9)};
    const Graph apart = fused(rewritten(function, inputs));
    const Graph paired = pair_gradients(apart);
    verify(paired);
    pairs += count_ops(paired, "fused_conv2d_grads");
    const Tensors expected = interpret(apart, inputs);
    const double tolerance = dtype == DType::kF32 ? 1e-5 : 1e-2;
    EXPECT_TRUE(all_close(interpret(paired, inputs), expected, tolerance)) << seed;

    // In a planned step, the input's gradient may take the input's place.
    StepRunner runner(function, kJit);
    pin(runner, function, inputs);
    const Tensors first = runner.run(inputs);
    EXPECT_TRUE(all_close(first, expected, tolerance)) << seed;
    EXPECT_TRUE(all_close(runner.run(inputs), first, 0)) << seed;
  }
  EXPECT_GE(pairs, 2 * random_case_count(24));
}

TEST_F(JoinedConvolutions, APairDoesNotHoldALargeInputThatOnlyTheWeightNeeds) {
  for (const auto& [channels, filters] : {std::pair{16, 128}, {128, 16}}) {
    const Tensor weight = trainable(random_normal(nhwc({filters, channels, 1, 1}), 1));
    const Tensor image = trainable(random_normal(nhwc({2, channels, 20, 20}), 2));
    const Function function = [&](TensorSpan in) {
      return grad(sum(conv2d(image, weight) * in[0]), Tensors{image, weight});
    };
    const Graph graph = fused(rewritten(function, {random_normal(nhwc({2, filters, 20, 20}), 3)}));
    EXPECT_EQ(count_ops(pair_gradients(graph), "fused_conv2d_grads"), channels < filters ? 1 : 0);
  }
}

}  // namespace
}  // namespace tandem
