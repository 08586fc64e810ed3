#include <gmock/gmock.h>

#include <cmath>

#include "graph/passes/passes.h"
#include "graph/run/executable.h"
#include "ops/core/tensor_impl.h"
#include "ops/defs/contraction.h"
#include "ops/defs/functions.h"
#include "ops/defs/fused.h"
#include "ops/defs/matmul.h"
#include "runtime/random.h"
#include "tests/graph/fused_convolutions.h"

namespace tandem {
namespace {

// The loops over images that no convolution took.
int64_t count_passes(const Graph& graph, int64_t least_points) {
  return std::ranges::count_if(graph.nodes, [&](const Node& node) {
    const auto* loop = node.op.get_if<Fused>();
    return loop != nullptr && loop->program.points() >= least_points;
  });
}

TEST_F(FusedConvolutions, TakeInBatchNormAndReluBothWays) {
  ResidualStack stack(/*blocks=*/3, /*channels=*/16);
  const Tensors inputs{random_normal(nhwc({4, 16, 9, 10}), 1)};
  const Graph before = rewritten(stack.function(), inputs);
  const Graph after = fused(before);

  EXPECT_EQ(count_ops(after, "fused_conv2d"), 6);
  EXPECT_EQ(count_ops(after, "fused_conv2d_grad_input"), 5);
  EXPECT_EQ(count_ops(after, "fused_conv2d_grad_weight"), 6);
  // Each block's sum is left. So are three loops at the pooling, which has a value for each image.
  const int64_t points = inputs[0].type().elements();
  EXPECT_GE(count_passes(before, points), 24);
  EXPECT_EQ(count_passes(after, points), 3 + 3);
  EXPECT_TRUE(all_close(interpret(after, inputs), interpret(before, inputs), 1e-4));
}

TEST_F(FusedConvolutions, APointwiseReaderStoresTheSumThatItMakes) {
  const Tensor weight = random_normal(nhwc({1100, 32, 1, 1}), 1);
  const Function function = [&](TensorSpan in) {
    const Tensor sum = relu(in[0] + in[1]);
    return Tensors{conv2d(sum, weight), sum};
  };
  const Tensors inputs{random_normal(nhwc({2, 32, 9, 9}), 2),
                       random_normal(nhwc({2, 32, 9, 9}), 3)};
  const Graph after = fused(rewritten(function, inputs));
  EXPECT_EQ(after.nodes.size(), 1);
  EXPECT_TRUE(all_close(interpret(after, inputs), function(inputs), 1e-5));
}

TEST_F(FusedConvolutions, DepthwiseAndGroupedOnesTakeInTheirNeighboursToo) {
  for (const auto& [channels, in_group, stride] :
       {std::array<int64_t, 3>{80, 1, 1}, {24, 1, 2}, {168, 24, 1}, {80, 4, 2}}) {
    const Tensors parameters{trainable(random_normal(nhwc({channels, 16, 1, 1}), 1, 0.25)),
                             trainable(random_normal(nhwc({channels, in_group, 3, 3}), 2, 0.3)),
                             trainable(random_normal(nhwc({16, channels, 1, 1}), 3, 0.1))};
    const Tensor scale = random_normal(f32({channels}), 4);
    const auto activated = [&](const Tensor& x) {
      return relu(batch_norm_training(x, scale, scale).output);
    };
    const Function function = [&](TensorSpan in) {
      const ConvOptions depthwise{{stride, stride}, {1, 1, 1, 1}, {1, 1}, channels / in_group};
      const Tensor wide = activated(conv2d(in[0], parameters[0]));
      const Tensor y = conv2d(activated(conv2d(wide, parameters[1], {}, depthwise)), parameters[2]);
      return grad(mean(y * y), parameters);
    };
    const Tensors inputs{random_normal(nhwc({3, 16, 11, 14}), 5)};
    const Graph after = fused(rewritten(function, inputs));
    EXPECT_EQ(count_ops(after, "fused_conv2d"), 3);
    EXPECT_EQ(count_ops(after, "fused_conv2d_grad_input"), 2);
    EXPECT_EQ(count_ops(after, "fused_conv2d_grad_weight"), 3);
    EXPECT_EQ(count_passes(after, 3 * channels * 6 * 7), 0);

    StepRunner runner(function, kJit);
    pin(runner, function, inputs);
    EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), 2e-5));
    // Each 1x1 or depthwise layer but the first has one kernel for its two gradients.
    EXPECT_EQ(runner.kernel_families()["fused"], in_group == 1 ? 6 : 7);
  }
}

TEST_F(FusedConvolutions, LinearLayersTakeInBiasActivationAndResidual) {
  const Tensors parameters{
      trainable(random_normal(f32({200, 72}), 1, 0.1)), trainable(random_normal(f32({200}), 2)),
      trainable(random_normal(f32({72, 200}), 3, 0.1)), trainable(random_normal(f32({72}), 4))};
  const Function function = [&](TensorSpan in) {
    const auto layer = [&](const Tensor& x, int first) {
      return stacked_product(x, parameters[first], {.transpose_b = true}) + parameters[first + 1];
    };
    const Tensor y = in[0] + layer(gelu(layer(in[0], 0)), 2);
    return grad(sum(y * in[1]), parameters);
  };
  const Tensors inputs{random_normal(f32({3, 17, 72}), 5), random_normal(f32({3, 17, 72}), 6)};
  EXPECT_EQ(count_passes(fused(rewritten(function, inputs)), 3 * 17 * 200), 0);

  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), 1e-5));
  EXPECT_EQ(runner.kernel_families()["fused"], 4);
}

TEST_F(FusedConvolutions, PaddingIsZeroAfterThePrologue) {
  const Tensor weight = full(nhwc({2, 2, 3, 3}), 1);
  const Function function = [&](TensorSpan in) {
    return Tensors{conv2d(in[0] + 1, weight, {}, {.padding = {1, 1, 1, 1}})};
  };
  const Tensors inputs{full(nhwc({1, 2, 3, 3}), 0)};
  const Graph after = fused(rewritten(function, inputs));
  EXPECT_EQ(after.nodes.size(), 1);
  EXPECT_TRUE(all_close(interpret(after, inputs), function(inputs), 1e-5));
}

TEST_F(FusedConvolutions, DoNotSaveTwoImagesToRemakeOne) {
  const Tensor weight = trainable(random_normal(nhwc({16, 16, 3, 3}), 1));
  const Function function = [&](TensorSpan in) {
    const Tensor y = conv2d(in[0] + in[1], weight);
    return grad(sum(y * y), Tensors{weight});
  };
  const Tensors inputs{random_normal(nhwc({2, 16, 9, 9}), 2),
                       random_normal(nhwc({2, 16, 9, 9}), 3)};
  EXPECT_EQ(count_passes(fused(rewritten(function, inputs)), inputs[0].type().elements()), 1);
}

// Convolutions joined by maps, batch norms and skips, with all gradients.
class RandomNetwork {
 public:
  RandomNetwork(uint64_t seed, DType dtype) : seed_(seed), dtype_(dtype) {}

  Tensors operator()(TensorSpan in) {
    Random random{seed_};
    used_ = 0;
    const Autocast autocast(dtype_);
    Tensors seen{in[0]};
    for (int layer = 0; layer < 5; ++layer) {
      const Tensor x = seen[seen.size() - 1 - random.below(std::min(std::ssize(seen), int64_t{2}))];
      const int64_t window = 1 + 2 * random.below(2);
      const int64_t stride = 1 + random.below(5) / 4;
      const int64_t filters =
          random.below(3) > 0 ? x.dim(1) : std::array{5, 16, 80}.at(random.below(3));
      const Tensor weight = parameter(nhwc({filters, x.dim(1), window, window}),
                                      1 / std::sqrt(1.0F * x.dim(1) * window * window));
      const int64_t pad = window / 2;
      Tensor y = conv2d(x, weight, random.below(3) == 0 ? parameter(f32({filters}), 1) : Tensor(),
                        {{stride, stride}, {pad, pad, pad, pad}});
      if (random.below(3) > 0) {
        const Tensor scale = parameter(f32({filters}), 1);
        y = batch_norm_training(y, scale, parameter(f32({filters}), 1)).output;
      }
      const Tensor& skip = seen[random.below(std::ssize(seen))];
      if (skip.shape() == y.shape()) y = random.below(4) > 0 ? y + skip : y * tanh(skip);
      seen.push_back(random.below(3) > 0 ? relu(y) : y);
    }
    Tensor loss = mean(seen[1 + random.below(4)]);
    for (const Tensor& y : seen) loss = loss + mean(y * y);
    Tensors results = grad(loss, parameters_);
    results.push_back(seen[1 + random.below(5)]);
    return results;
  }

 private:
  Tensor parameter(const TensorType& type, float deviation) {
    if (used_ == parameters_.size())
      parameters_.push_back(trainable(random_normal(type, used_, deviation)));
    return parameters_[used_++];
  }

  uint64_t seed_;
  DType dtype_;
  Tensors parameters_;
  size_t used_ = 0;
};

TEST_F(FusedConvolutions, ChangeNoResultOfARandomNetwork) {
  int64_t fused_count = 0;
  for (uint64_t seed = 0; seed < random_case_count(16); ++seed) {
    Random random{seed, 1};
    const DType dtype = seed % 4 == 3 ? DType::kBF16 : DType::kF32;
    simd::imitated::is_on = seed % 8 == 3;
    RandomNetwork network(seed, dtype);
    const Function function = std::ref(network);
    const Tensors inputs{
        random_normal(nhwc({2 + random.below(3), std::array{3, 16, 32, 72}.at(random.below(4)),
                            5 + random.below(9), 5 + random.below(9)}),
                      seed)};
    function(inputs);

    // The same algorithms with nothing fused round alike, so no ReLU flips between the two.
    const auto choose = [&](const Graph& graph, const Node& node) {
      Random coin{seed, std::hash<std::string>()(problem_of(graph, node).text())};
      if (coin.below(6) > 0) return own_algorithm(graph, node, coin.below(3) > 0);
      return KernelChooser().choose(problem_of(graph, node), "", 1 << 30).name;
    };
    StepRunner together(function, kJit);
    StepRunner apart(function, kJit);
    apart.policy().fuses_convolutions = false;
    for (StepRunner* runner : {&together, &apart}) pin(*runner, function, inputs, choose);
    EXPECT_TRUE(
        all_close(together.run(inputs), apart.run(inputs), dtype == DType::kF32 ? 2e-5 : 2e-2, 1))
        << "seed " << seed;
    EXPECT_THAT(together.tuning(), testing::IsEmpty());
    EXPECT_LT(together.stats().kernels, apart.stats().kernels);
    fused_count += together.kernel_families()["fused"];
  }
  EXPECT_GT(fused_count, 100);
}

TEST_F(FusedConvolutions, TrainAsEagerModeDoes) {
  ResidualStack eager(/*blocks=*/2, /*channels=*/32);
  ResidualStack compiled(/*blocks=*/2, /*channels=*/32);
  const Tensors inputs{random_normal(nhwc({3, 32, 7, 7}), 1)};
  StepRunner runner(compiled.function(), kJit);
  pin(runner, compiled.function(), inputs);
  for (int step = 0; step < 3; ++step) {
    EXPECT_TRUE(all_close(runner.run(inputs), eager.step(inputs), 1e-5));
  }
  EXPECT_TRUE(all_close(compiled.state(), eager.state(), 1e-3));
  EXPECT_EQ(runner.kernel_families()["fused"], 11);
}

TEST_F(FusedConvolutions, AConvolutionOfCapturedImagesRunsOnEveryCall) {
  const Tensor weight = random_normal(nhwc({16, 16, 3, 3}), 1);
  const Tensor images = random_normal(nhwc({2, 16, 9, 9}), 2);
  const Function function = [&](TensorSpan) {
    return Tensors{conv2d(conv2d(images, weight), weight)};
  };
  StepRunner runner(function, kJit);
  const Tensors unused{full(f32({}), 0)};
  pin(runner, function, unused);
  EXPECT_TRUE(all_close(runner.run(unused), function(unused), 1e-5));
  EXPECT_EQ(runner.kernel_families()["fused"], 2);
}

TEST_F(FusedConvolutions, InferencePacksItsWeightsOnceAndAgainWhenTheyChange) {
  Tensor weight = random_normal(nhwc({16, 16, 3, 3}), 1);
  Tensor scale = full(f32({16}), 2);
  const Tensor ones = full(f32({16}), 1);
  const Function function = [&](TensorSpan in) {
    return Tensors{relu(batch_norm_inference(conv2d(in[0], weight), scale, ones, ones, ones))};
  };
  const Tensors inputs{random_normal(nhwc({2, 16, 20, 20}), 2)};
  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  const auto is_current = [&] { return all_close(runner.run(inputs), function(inputs), 1e-5); };

  EXPECT_TRUE(is_current());
  EXPECT_EQ(runner.stats().kernels, 1);
  EXPECT_TRUE(is_current());
  scale.assign(full(f32({16}), -3));
  EXPECT_TRUE(is_current());

  const std::byte* memory = buffer_of(weight)->data();
  const Compiled update([&](TensorSpan) {
    weight.assign(weight * -0.5F);
    return Tensors{};
  });
  update({});
  ASSERT_EQ(buffer_of(weight)->data(), memory);
  EXPECT_TRUE(is_current());
}

TEST_F(FusedConvolutions, RoundTheirOwnWeightsAndBiasesAsTheCastsWould) {
  const Tensors parameters{trainable(random_normal(nhwc({88, 24, 3, 3}), 1, 0.1)),
                           trainable(random_normal(nhwc({88, 1, 3, 3}), 2, 0.3)),
                           trainable(random_normal(nhwc({88, 8, 1, 1}), 3, 0.3)),
                           trainable(random_normal(f32({136, 88}), 4, 0.1)),
                           trainable(random_normal(f32({136}), 5))};
  const Function function = [&](TensorSpan in) {
    const Autocast narrow(DType::kBF16);
    Tensor y = relu(conv2d(in[0], parameters[0]));
    y = conv2d(conv2d(y, parameters[1], {}, {.groups = 88}), parameters[2], {}, {.groups = 11});
    y = linear(reshape(to_layout(y, Layout::kRowMajor), {-1, 88}), parameters[3], parameters[4]);
    Tensors results = grad(sum(y * y), parameters);
    results.push_back(y);
    return results;
  };
  const Tensors inputs{random_normal(nhwc({2, 24, 12, 13}), 6)};
  StepRunner together(function, kJit);
  StepRunner apart(function, kJit);
  apart.policy().fuses_convolutions = false;
  for (StepRunner* runner : {&together, &apart}) pin(*runner, function, inputs);
  EXPECT_TRUE(all_close(together.run(inputs), apart.run(inputs), 1e-6));

  const Graph before = fused(rewritten(function, inputs));
  EXPECT_EQ(count_ops(before, "fused") - count_ops(absorb_casts(before), "fused"),
            parameters.size());
}

// An identity filter leaves only the loops, which round with AVX-512's instructions if they can.
TEST_F(FusedConvolutions, RoundToBF16AsEagerModeDoesAtAnyWidth) {
  for (const int64_t channels : {16, 24, 58, 64, 125}) {
    std::vector<float> identity(channels * channels);
    for (int64_t i = 0; i < channels; ++i) identity[i * channels + i] = 1;
    const Tensor weight = cast(tensor({channels, channels, 1, 1}, identity), DType::kBF16);
    const Function function = [&](TensorSpan in) {
      return Tensors{cast(conv2d(cast(in[0], DType::kBF16), weight) * in[1], DType::kBF16) * 3.0F};
    };
    const TensorType image = nhwc({2, channels, 7, 9});
    // Half of these lie halfway between two values of bf16.
    const Tensor ties = floor(random_uniform(image, 1, 256, 512));
    const Tensors inputs{ties, random_normal(image, 2)};
    StepRunner runner(function, kJit);
    pin(runner, function, inputs);
    EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), 0)) << channels;
    EXPECT_EQ(runner.kernel_families()["fused"], 1);
  }
}

TEST_F(FusedConvolutions, TakeTheVarianceOfBF16ValuesThatBarelyDiffer) {
  const Tensor weight = full(nhwc({32, 1, 1, 1}, DType::kBF16), 1);
  const Tensor ones = full(f32({32}), 1);
  const Function function = [&](TensorSpan in) {
    return Tensors{batch_norm_training(conv2d(in[0], weight), ones, ones).variance};
  };
  const Tensors inputs{cast(random_uniform(nhwc({4, 1, 40, 50}), 1, 253.9, 254.6), DType::kBF16)};
  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  const std::vector<float> values = inputs[0].values();
  const auto share = static_cast<float>(std::ranges::count(values, 255.0F)) / 8000;
  EXPECT_THAT(runner.run(inputs)[0].values(),
              testing::Each(testing::FloatNear(share * (1 - share), 1e-7)));
  EXPECT_EQ(runner.kernel_families()["fused"], 1);
}

TEST_F(FusedConvolutions, InferenceThatCountsItsCallsStillPacksOnce) {
  const Tensor weight = random_normal(nhwc({16, 16, 3, 3}), 1);
  Tensor calls = full({DType::kI64, {}}, 0);
  const Function function = [&](TensorSpan in) {
    calls.assign(calls + full(calls.type(), 1));
    return Tensors{conv2d(in[0], weight * 2.0F) * cast(calls, DType::kF32)};
  };
  const Tensors inputs{random_normal(nhwc({2, 16, 20, 20}), 2)};
  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  const Tensors first = runner.run(inputs);
  const float count = cast(calls, DType::kF32).item();

  // This is no change that the weight's version shows, so only packing again would see it.
  std::fill_n(buffer_of(weight)->data(), weight.type().bytes(), std::byte{0});
  EXPECT_TRUE(all_close(runner.run(inputs), {first[0] * ((count + 1) / count)}, 1e-5));
}

}  // namespace
}  // namespace tandem
