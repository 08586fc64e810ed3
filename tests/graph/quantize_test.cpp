#include "ops/defs/quantize.h"

#include <cmath>
#include <sstream>

#include "graph/compile/compiler.h"
#include "integration/api/step_runner.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

Tensor batch(int64_t samples = 6) { return random_normal(nhwc({samples, 16, 14, 14}), 7); }

// A bottleneck of every kind of convolution, with a pool and a strided shortcut. Gives the loss,
// and the weights' gradients.
class Network {
 public:
  explicit Network(DType precision = DType::kF32) : precision_(precision) {
    for (const Shape& shape : std::vector<Shape>{{32, 16, 3, 3},
                                                 {48, 32, 1, 1},
                                                 {48, 48, 3, 3},
                                                 {80, 48, 3, 3},
                                                 {80, 32, 1, 1},
                                                 {16, 80, 1, 1}}) {
      weights_.push_back(trainable(random_normal(nhwc(shape), weights_.size(), 0.2F)));
    }
  }

  Tensors operator()(TensorSpan in) const {
    const Autocast autocast(precision_);
    const auto layer = [&](const Tensor& x, size_t number, int64_t stride = 1) {
      const Tensor& weight = weights_[number];
      const int64_t pad = weight.dim(2) / 2;
      const Tensor y =
          conv2d(x, weight, {}, {.stride = {stride, stride}, .padding = {pad, pad, pad, pad}});
      return batch_norm_training(y, full(f32({y.dim(1)}), 1), full(f32({y.dim(1)}), 0.1F)).output;
    };
    const Tensor x = max_pool2d(relu(layer(in[0], 0)), {{2, 2}, {1, 1}, {0, 0, 1, 1}});
    const Tensor y = relu(layer(relu(layer(relu(layer(x, 1)), 2)), 3, 2) + layer(x, 4, 2));
    const Tensor pooled = mean(cast(tanh(layer(y, 5)), DType::kF32), {2, 3});
    const Tensor loss = sum(pooled * pooled);
    Tensors results{loss};
    std::ranges::move(grad(loss, weights_), std::back_inserter(results));
    return results;
  }

 private:
  DType precision_;
  Tensors weights_;
};

// The largest, over the weights, of the relative L2 error of the mean gradient of these draws.
double error_of_mean(StepRunner& runner, const Tensors& exact, int draws) {
  std::vector<std::vector<double>> sums;
  for (const Tensor& tensor : exact) sums.emplace_back(tensor.type().elements());
  const Tensors inputs{batch()};
  for (int draw = 0; draw < draws; ++draw) {
    const Tensors results = runner.run(inputs);
    EXPECT_EQ(results[0].item(), exact[0].item());
    for (size_t i = 1; i < results.size(); ++i)
      std::ranges::transform(sums[i], results[i].values(), sums[i].begin(), std::plus());
  }
  double largest = 0;
  for (size_t i = 1; i < exact.size(); ++i) {
    double errors = 0;
    double squares = 0;
    const std::vector<float> values = exact[i].values();
    for (size_t j = 0; j < values.size(); ++j) {
      errors += std::pow(sums[i][j] / draws - values[j], 2);
      squares += std::pow(values[j], 2);
    }
    largest = std::max(largest, std::sqrt(errors / squares));
  }
  return largest;
}

Tensors exact_results(int level, DType precision = DType::kF32) {
  // With a budget that is never reached, it has the quantised step's kernels and quantises nothing.
  StepRunner runner(Network(precision),
                    {.opt_level = level, .memory = {.quantize = true, .budget = int64_t{1} << 40}});
  Tensors results = runner.run(Tensors{batch()});
  EXPECT_EQ(runner.stats().savings.quantized_values, 0);
  return results;
}

class QuantizedGradients : public testing::TestWithParam<std::tuple<int, BitAllocation>> {};

TEST_P(QuantizedGradients, ApproachTheExactOnesOnAverage) {
  const auto [level, allocation] = GetParam();
  const Tensors exact = exact_results(level);
  StepRunner runner(Network(),
                    {.opt_level = level, .memory = {.quantize = true, .allocation = allocation}});
  // Bits move at this step, and not again before the last draw below.
  error_of_mean(runner, exact, BitLedger::kStepsPerReading);
  const double of_one = error_of_mean(runner, exact, 1);
  EXPECT_GT(of_one, 0.05);
  // With no bias at all, it would be a ninth.
  EXPECT_LT(error_of_mean(runner, exact, 81), of_one / 6);
}
INSTANTIATE_TEST_SUITE_P(LevelsAndAllocations, QuantizedGradients,
                         testing::Combine(testing::Values(2, 3),
                                          testing::Values(BitAllocation::kEven,
                                                          BitAllocation::kBySample,
                                                          BitAllocation::kByLayer)));

TEST(QuantizePass, IsCloseWithEightBitsAtEveryLevelAndWithOtherMethods) {
  for (const int level : {0, 1, 2, 3}) {
    for (const bool others : {false, true}) {
      const MemoryOptions memory{.recompute = others,
                                 .quantize = true,
                                 .swap = others,
                                 .swap_dir = "/var/tmp",
                                 .mean_bits = 8};
      StepRunner runner(Network(), {.opt_level = level, .memory = memory});
      EXPECT_LT(error_of_mean(runner, exact_results(level), 1), 0.01) << level << others;
      EXPECT_GT(runner.stats().savings.quantized_values, 0);
    }
  }
}

TEST(QuantizePass, TakesBf16) {
  StepRunner runner(Network(DType::kBF16),
                    {.opt_level = 3, .memory = {.quantize = true, .mean_bits = 8}});
  EXPECT_LT(error_of_mean(runner, exact_results(3, DType::kBF16), 1), 0.03);
  EXPECT_GT(runner.stats().savings.quantized_values, 0);
}

Executable compiled(int level, const MemoryOptions& memory) {
  const Compiled loads_jit{Network()};
  CompileContext context{.level = level, .saver = MemorySaver(memory)};
  context.chooser.policy().fuses_convolutions = level == 3;
  IrDump no_dump;
  return compile_graph(traced(Network(), {batch()}), context, no_dump);
}

TEST(QuantizePass, UnpacksInsideItsNeighboursAtLevel3) {
  const Executable step = compiled(3, {.quantize = true});
  int readers = 0;
  for (const Node& node : step.graph().nodes) {
    if (node.origin.phase != Phase::kBackward || node.op.text().find("codes[") == std::string::npos)
      continue;
    ++readers;
    EXPECT_GT(node.inputs.size(), 1) << node.op.text();
  }
  EXPECT_GT(readers, 10);
  EXPECT_EQ(count_ops(step.graph(), "reserve_pool"), 1);
  EXPECT_LT(step.plan().saved_activation_bytes, compiled(3, {}).plan().saved_activation_bytes / 5);
}

TEST(QuantizePass, PassesTheGradientOfATinyReluOutput) {
  std::vector<float> values = random_normal(f32({4096}), 0, 100).values();
  values[17] = 1e-20F;
  values[18] = -1e-20F;
  const Tensor weight = trainable(full(f32({16, 16}), 1));
  const auto function = [&](TensorSpan in) {
    const Tensor x = trainable(in[0]);
    return grad(sum(matmul(relu(x), weight)), Tensors{x, weight});
  };
  const Tensor x = tensor({256, 16}, values);
  for (const int level : {2, 3}) {
    StepRunner runner(function, {.opt_level = level, .memory = {.quantize = true, .mean_bits = 1}});
    const Tensor gradient = runner.run(Tensors{x})[0];
    EXPECT_GT(runner.stats().savings.quantized_values, 0);
    EXPECT_EQ(gradient.values()[17], 16);
    EXPECT_TRUE(all_close({gradient}, {Compiled(function)({x})[0]}, 0));
  }
}

int64_t bytes_of(const std::vector<BitLedger::Account>& accounts) {
  int64_t bytes = 0;
  for (const BitLedger::Account& account : accounts)
    bytes += account.planes * account.coding.plane_bytes();
  return bytes;
}

TEST(BitLedger, StartsEvenAndMovesBitsWithinOnePool) {
  Executable step = compiled(3, {.quantize = true, .mean_bits = 2.5, .most_bits = 5});
  const std::vector<BitLedger::Account>& accounts = step.ledger()->accounts();
  const auto is_even = [](const BitLedger::Account& account) { return account.planes == 15; };
  const int64_t pool = bytes_of(accounts);
  for (int i = 0; i < BitLedger::kStepsPerReading; ++i) step.run(Tensors{batch()});
  EXPECT_TRUE(std::ranges::all_of(accounts, is_even));
  step.run(Tensors{batch()});
  EXPECT_FALSE(std::ranges::all_of(accounts, is_even));
  EXPECT_LE(bytes_of(accounts), pool);
  EXPECT_GT(bytes_of(accounts), pool * 49 / 50);
  for (const BitLedger::Account& account : accounts)
    EXPECT_TRUE(account.planes >= 6 && account.planes <= 6 * 5);
}

TEST(BitLedger, GoesOnFromItsState) {
  const CompileOptions options{.opt_level = 3, .memory = {.quantize = true}};
  // A reading and a move are due after 10 steps, and a reading after 20.
  for (const int steps : {10, 20, 25}) {
    StepRunner first(Network(), options);
    for (int i = 0; i < steps; ++i) first.run(Tensors{batch()});
    StepRunner second(Network(), options);
    second.restore_quantizers(first.quantizer_state());
    EXPECT_TRUE(all_close(second.run(Tensors{batch()}), first.run(Tensors{batch()}), 0));
    EXPECT_EQ(second.quantizer_state(), first.quantizer_state());
    EXPECT_EQ(first.stats().compiles, 1);
  }
}

TEST(BitLedger, RefusesAStateThatWouldLeaveItsPool) {
  BitLedger ledger = *compiled(3, {.quantize = true}).ledger();
  const std::string state = ledger.state();
  ASSERT_TRUE(state.starts_with("0 12 0 12 0"));
  for (const std::string& wrong : {"0 13" + state.substr(4), "0 5" + state.substr(4),
                                   state + " 12 0", state.substr(0, 9), std::string()}) {
    EXPECT_FALSE(ledger.restore(wrong)) << wrong;
  }
  EXPECT_EQ(ledger.state(), state);
  EXPECT_TRUE(ledger.restore("9 11" + state.substr(4)));
}

}  // namespace
}  // namespace tandem
