#include <gmock/gmock.h>

#include "integration/api/step_runner.h"
#include "ops/defs/functions.h"
#include "runtime/random.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

struct RowLayer {
  std::string name;
  Tensor (*apply)(const Tensor& x, const Tensor& weight);
};

const std::vector<RowLayer> kRowLayers{
    {"softmax", [](const Tensor& x, const Tensor& weight) { return softmax(x * weight, 2); }},
    {"layer norm",
     [](const Tensor& x, const Tensor& weight) { return standardize(x, {2}, 1e-5F) * weight; }},
    {"RMS norm",
     [](const Tensor& x, const Tensor& weight) {
       return x / sqrt(mean(x * x, {2}, KeepDims::kYes) + 1e-5F) * weight;
     }},
    {"log-softmax",
     [](const Tensor& x, const Tensor& weight) { return log_softmax(x + weight, 2); }},
};

TEST(RowPrograms, ChangeNoResultForAnyWidth) {
  for (uint64_t seed = 0; seed < random_case_count(16); ++seed) {
    Random random{seed};
    const RowLayer& layer = kRowLayers[seed % kRowLayers.size()];
    const Shape shape{2 + random.below(3), 8 + random.below(40),
                      16 + random.below(seed % 3 == 0 ? 5000 : 100)};
    const Tensors parameters{trainable(random_normal(f32(shape), 1)),
                             trainable(random_normal(f32({shape[2]}), 2))};
    const Function function = [&](TensorSpan in) {
      const Tensor y = layer.apply(parameters[0], parameters[1]);
      Tensors results = grad(sum(y * in[0]), parameters);
      results.push_back(y);
      return results;
    };
    const Tensors inputs{random_normal(f32(shape), 3)};
    StepRunner runner(function, {.opt_level = kHighestLevel});
    EXPECT_TRUE(all_close(runner.run(inputs), function(inputs), 1e-5))
        << layer.name << " " << format_shape(shape);
    EXPECT_GE(count_ops(optimized(function, inputs, kHighestLevel), "row_program"), 1)
        << layer.name;
  }
}

TEST(RowPrograms, MakeEachLayerOneKernelWithNothingInBetween) {
  const Tensors inputs{random_normal(f32({4, 64, 100}), 1), random_normal(f32({100}), 2)};
  for (const RowLayer& layer : kRowLayers) {
    StepRunner runner([&](TensorSpan in) { return Tensors{layer.apply(in[0], in[1])}; },
                      {.opt_level = kHighestLevel});
    runner.run(inputs);
    EXPECT_EQ(runner.stats().kernels, 1) << layer.name;
  }
}

}  // namespace
}  // namespace tandem
