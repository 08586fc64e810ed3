// The epilogues that a kernel takes in its registers, and those that write past the caches.
#include <cmath>

#include "ops/cpu/conv/finisher.h"
#include "ops/defs/functions.h"
#include "runtime/random.h"
#include "tandem/borrow.h"
#include "tests/graph/fused_convolutions.h"

namespace tandem {
namespace {

using Epilogues = FusedConvolutions;

int64_t count_in_registers(const Graph& graph) {
  return std::ranges::count_if(graph.nodes, [](const Node& node) {
    const auto* op = node.op.get_if<Contraction>();
    return op != nullptr && op->epilogue && conv::Finisher::of({*op, 1}).has_value();
  });
}

Tensor after_random_steps(Tensor y, uint64_t seed, const Tensor& row, const Tensor& image) {
  Random random{seed, 1};
  for (int64_t steps = 1 + random.below(4); steps > 0; --steps) {
    const Tensor operand = random.below(2) == 0 ? row : cast(row, y.dtype());
    const std::array<std::function<Tensor()>, 8> choices{[&] { return y + operand; },
                                                         [&] { return y - operand; },
                                                         [&] { return operand * y; },
                                                         [&] { return image + y; },
                                                         [&] { return relu(y); },
                                                         [&] { return clamp(y, -0.3F, 1.7F); },
                                                         [&] { return cast(y, DType::kBF16); },
                                                         [&] { return cast(y, DType::kF32); }};
    y = choices.at(random.below(y.dtype() == DType::kF32 && seed % 2 == 0 ? 6 : 8))();
  }
  return y;
}

TEST_F(Epilogues, InRegistersGiveTheBitsOfLoopsApart) {
  int64_t in_registers = 0;
  const int64_t cases = random_case_count(60);
  for (uint64_t seed = 0; seed < cases; ++seed) {
    Random random{seed};
    const DType dtype = seed % 2 == 1 ? DType::kBF16 : DType::kF32;
    const bool is_depthwise = seed % 3 == 0;
    const int64_t filters = std::array{8, 16, 24, 40, 64, 88, 144}.at(random.below(7));
    const int64_t channels =
        is_depthwise ? filters : std::array{6, 64, 300, 700}.at(random.below(4));
    const int64_t window = is_depthwise || seed % 5 == 0 ? 3 : 1;
    const ConvOptions options{.groups = is_depthwise ? filters : 1};
    const Shape shape{2, channels, 3 + random.below(12), 3 + random.below(12)};
    std::vector<float> pixels = random_normal(f32(shape), seed).values();
    pixels.front() = NAN;
    pixels.back() = INFINITY;
    Tensors inputs{
        cast(to_layout(tensor(shape, pixels), Layout::kChannelsLast), dtype),
        random_normal(nhwc({filters, channels / options.groups, window, window}, dtype), 1, 0.2F),
        random_normal({dtype, {filters}}, 2), random_normal(f32({1, filters, 1, 1}), 3)};
    inputs.push_back(random_normal(conv2d(inputs[0], inputs[1], {}, options).type(), 4));
    const Function function = [&](TensorSpan in) {
      const Tensor y = conv2d(in[0], in[1], seed % 4 < 2 ? in[2] : Tensor(), options);
      return Tensors{after_random_steps(y, seed, in[3], in[4])};
    };
    const auto direct = [](const Graph& graph, const Node& node) {
      return own_algorithm(graph, node, /*prefers_winograd=*/false);
    };
    const Graph graph = rewritten(function, inputs);
    in_registers += count_in_registers(fuse_convolutions(graph, std::bind_front(direct, graph)));

    StepRunner together(function, kJit);
    StepRunner apart(function, kJit);
    apart.policy().fuses_convolutions = false;
    for (StepRunner* runner : {&together, &apart}) pin(*runner, function, inputs, direct);
    EXPECT_TRUE(all_close(together.run(inputs), apart.run(inputs), 0)) << seed;
  }
  EXPECT_GE(in_registers, cases * (simd::rounds_in_registers() ? 9 : 4) / 10);
}

// The mean is nearest to 256 in bf16, so a bias in bf16 would give 0.
TEST_F(Epilogues, KeepAFoldedBatchNormsBiasInF32) {
  for (const int64_t filters : {5, 16}) {
    const Tensor weight = full(nhwc({filters, 64, 1, 1}), 4);
    const Tensor ones = full(f32({filters}), 1);
    const Tensor means = full(f32({filters}), 256.25F);
    const Function function = [&](TensorSpan in) {
      const Autocast narrow(DType::kBF16);
      return Tensors{
          batch_norm_inference(conv2d(in[0], weight), ones, ones * 0.0F, means, ones, 0)};
    };
    const Tensors inputs{full(nhwc({1, 64, 6, 6}), 1)};
    for (const std::string algorithm : {"direct", "nhwc"}) {
      StepRunner runner(function, kJit);
      runner.policy().pins = {{"*", algorithm}};
      EXPECT_THAT(runner.run(inputs)[0].values(), testing::Each(-0.25F)) << algorithm;
    }
  }
}

TEST_F(Epilogues, ThatAreNoSimpleChainStayLoops) {
  const Tensors inputs{random_normal(nhwc({2, 16, 9, 9}), 1),
                       random_normal(nhwc({16, 16, 1, 1}), 2),
                       random_normal(f32({1, 16, 1, 1}), 3)};
  const auto count = [&](const std::function<Tensor(const Tensor&, TensorSpan)>& epilogue) {
    const Function function = [&](TensorSpan in) {
      return Tensors{epilogue(conv2d(in[0], in[1]), in)};
    };
    return count_in_registers(fused(rewritten(function, inputs)));
  };
  EXPECT_EQ(count([](const Tensor& y, TensorSpan in) { return y - in[2]; }), 1);
  EXPECT_EQ(count([](const Tensor& y, TensorSpan in) { return in[2] - y; }), 0);
  EXPECT_EQ(count([](const Tensor& y, TensorSpan in) { return y * in[0]; }), 0);
  EXPECT_EQ(count([](const Tensor& y, TensorSpan) { return y + y; }), 0);
  EXPECT_EQ(count([](const Tensor& y, TensorSpan) { return gelu(y); }), 0);
}

TEST_F(Epilogues, WriteALargeImageWhereverItStarts) {
  const Tensors inputs{random_normal(nhwc({1, 4, 256, 256}), 1),
                       random_normal(nhwc({80, 4, 1, 1}), 2)};
  const Function function = [](TensorSpan in) {
    const Tensor y = conv2d(in[0], in[1]);
    return Tensors{y * y};
  };
  const Tensors expected = function(inputs);
  StepRunner runner(function, kJit);
  pin(runner, function, inputs);
  EXPECT_TRUE(all_close(runner.run(inputs), expected, 1e-5));

  const TensorType& type = expected[0].type();
  for (const int start : {0, 1, 4}) {
    std::vector<float> memory(type.elements() + start);
    const Tensors destinations{borrow(type, memory.data() + start, {.strides = type.strides()})};
    runner.run(inputs, destinations);
    EXPECT_TRUE(all_close(destinations, expected, 1e-5)) << start;
  }
}

}  // namespace
}  // namespace tandem
