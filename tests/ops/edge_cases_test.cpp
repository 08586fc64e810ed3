// Small inputs that break runtimes of this kind, with the right results, in every mode.
#include <cmath>

#include "ops/core/updates.h"
#include "tests/support/errors.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

std::vector<RunMode> every_mode() {
  std::vector<RunMode> modes = cpu_modes();
  modes.push_back(reference_mode());
  return modes;
}

class EdgeCases : public testing::TestWithParam<RunMode> {
 protected:
  void SetUp() override {
    if (!GetParam().name.starts_with("gpu")) return;
    SKIP_WITHOUT_GPU();
  }

  static std::vector<float> result(const std::function<Tensor(const Tensor&)>& function,
                                   const Tensor& x) {
    return GetParam().run([&](TensorSpan in) { return Tensors{function(in[0])}; }, {x})[0].values();
  }
  static std::vector<float> gradient(const std::function<Tensor(const Tensor&)>& function,
                                     const Tensor& x) {
    return result(
        [&](const Tensor& input) {
          const Tensors sources{trainable(input)};
          return grad(sum(function(sources[0])), sources)[0];
        },
        x);
  }
};

BatchNormResult plain_batch_norm(const Tensor& x) {
  return batch_norm_training(x, full(f32({x.dim(1)}), 1, x.device()),
                             full(f32({x.dim(1)}), 0, x.device()));
}

Tensor normalized(const Tensor& x) { return plain_batch_norm(x).output; }

Tensor row(const std::vector<float>& values) {
  return tensor({1, 1, 1, std::ssize(values)}, values);
}

TEST_P(EdgeCases, BatchNormKeepsItsDigitsBesideALargeMean) {
  EXPECT_THAT(result(normalized, tensor({2, 1}, {9999, 10001})),
              ElementsAre(FloatNear(-1, 1e-3), FloatNear(1, 1e-3)));

  // The same through the vector loops, and split over threads.
  const TensorType type = nhwc({2, 32, 30, 30});
  std::vector<float> values(type.elements(), 9999);
  std::fill(values.begin() + type.elements() / 2, values.end(), 10001);
  const std::vector<float> y = result(normalized, Tensor::from_values(type, values));
  EXPECT_NEAR(y.front(), -1, 1e-2);
  EXPECT_NEAR(y.back(), 1, 1e-2);
}

TEST_P(EdgeCases, RunningStatisticsUseTheUnbiasedVariance) {
  Tensor mean = tensor({1}, {0}, GetParam().device);
  Tensor variance = tensor({1}, {1}, GetParam().device);
  result(
      [&](const Tensor& x) {
        const BatchNormResult batch = plain_batch_norm(x);
        update_running_statistics(mean, variance, batch, 0.1F);
        return batch.output;
      },
      tensor({2, 1}, {0, 2}));
  EXPECT_FLOAT_EQ(mean.item(), 0.1F);
  EXPECT_FLOAT_EQ(variance.item(), 1.1F);
}

TEST_P(EdgeCases, BatchNormNeedsTwoValuesOnlyInTraining) {
  const Tensor single = full(f32({1, 4, 1, 1}), 3);
  EXPECT_THAT([&] { result(normalized, single); },
              FailsWith("f32[1,4,1,1]", "one value in each channel"));
  EXPECT_THAT(result(normalized, full(f32({1, 4, 2, 2}), 3)), testing::Each(0));
  const auto evaluate = [](const Tensor& x) {
    const Tensor ones = full(f32({4}), 1, x.device());
    return batch_norm_inference(x, ones, ones, ones, ones * 4, 0);
  };
  EXPECT_THAT(result(evaluate, single), testing::Each(2));
}

TEST_P(EdgeCases, NotANumberAlwaysComesOut) {
  const auto count = [](const std::vector<float>& values) {
    return std::ranges::count_if(values, [](float value) { return std::isnan(value); });
  };
  for (const DType dtype : {DType::kF32, DType::kBF16}) {
    const Compiled function(
        [](TensorSpan in) {
          return Tensors{
              relu(in[0]), max_pool2d(reshape(in[0], {1, 1, 1, 17}), {.window = {1, 17}}),
              max_pool2d(reshape(in[0], {1, 17, 1, 1}), {.window = {1, 1}}), max(in[0], {0})};
        },
        GetParam().options);
    for (int position = 0; position < 17; ++position) {
      std::vector<float> values(17, position % 2 == 0 ? 1 : -1);
      values[position] = NAN;
      for (const Tensor& y :
           function({Tensor::from_values({dtype, {17}}, values, GetParam().device)})) {
        EXPECT_EQ(count(y.values()), 1) << position;
      }
    }
  }
}

TEST_P(EdgeCases, CrossEntropyOfHugeLogitsIsExact) {
  const auto loss = [](float label) {
    return [=](const Tensor& x) { return cross_entropy(x, labels({label}, x.device())); };
  };
  const Tensor logits = tensor({1, 3}, {1000, 0, -1000});
  EXPECT_THAT(result(loss(1), logits), ElementsAre(1000));
  EXPECT_THAT(gradient(loss(1), logits), ElementsAre(1, -1, FloatNear(0, 1e-30)));
  EXPECT_THAT(result(loss(0), tensor({1, 2}, {0, -INFINITY})), ElementsAre(0));
  EXPECT_THAT(result(loss(3), logits), ElementsAre(testing::IsNan()));
}

TEST_P(EdgeCases, CeilModeKeepsOnlyWindowsThatStartInside) {
  const PoolOptions padded{{1, 2}, {1, 2}, {0, 1, 0, 1}, /*ceil_mode=*/true};
  EXPECT_THAT(result([&](const Tensor& x) { return max_pool2d(x, padded); }, row({1, 2, 3, 4, 5})),
              ElementsAre(1, 3, 5));
  const PoolOptions bare{{1, 2}, {1, 2}, {}, /*ceil_mode=*/true, /*count_padding=*/true};
  EXPECT_THAT(result([&](const Tensor& x) { return avg_pool2d(x, bare); }, row({2, 4, 6})),
              ElementsAre(3, 6));
}

TEST_P(EdgeCases, MaxPoolSendsEachGradientToOneCell) {
  EXPECT_THAT(gradient([](const Tensor& x) { return max_pool2d(x); }, full(f32({1, 1, 2, 2}), 5)),
              ElementsAre(1, 0, 0, 0));
  EXPECT_THAT(
      gradient([](const Tensor& x) { return max_pool2d(x, {{1, 2}, {1, 1}}); }, row({0, 9, 0})),
      ElementsAre(0, 2, 0));
  EXPECT_THAT(
      gradient([](const Tensor& x) { return max_pool2d(x, {{1, 2}, {1, 2}, {0, 1, 0, 0}}); },
               row({-INFINITY})),
      ElementsAre(1));
}

TEST_P(EdgeCases, ConvolutionPadsEachSideAsTold) {
  const auto summed = [](Padding2d padding) {
    return [=](const Tensor& x) {
      return conv2d(x, full(f32({1, 1, 1, 3}), 1, x.device()), {}, {{1, 2}, padding});
    };
  };
  EXPECT_THAT(result(summed({0, 0, 0, 1}), row({1, 2, 3, 4})), ElementsAre(6, 7));
  EXPECT_THAT(result(summed({0, 1, 0, 0}), row({1, 2, 3, 4})), ElementsAre(3, 9));
}

TEST_P(EdgeCases, FusedArithmeticRoundsAsTheSeparateOpsDo) {
  const Tensors inputs{random_normal(f32({1001}), 1), random_normal(f32({1001}), 2)};
  const Tensors got = GetParam().run(
      [](TensorSpan in) { return Tensors{(in[0] * in[1]) * (1.0F / 3), in[0] * in[1] + in[0]}; },
      inputs);
  const std::vector<float> x = inputs[0].values();
  const std::vector<float> y = inputs[1].values();
  std::vector<float> thirds;
  std::vector<float> sums;
  for (size_t i = 0; i < x.size(); ++i) {
    const volatile float product = x[i] * y[i];
    thirds.push_back(product * (1.0F / 3));
    sums.push_back(product + x[i]);
  }
  EXPECT_EQ(got[0].values(), thirds);
  EXPECT_EQ(got[1].values(), sums);
}

TEST_P(EdgeCases, SpecialValuesFollowTheCLibrary) {
  std::vector<float> x{NAN,   INFINITY, -INFINITY, 0,    -0.0F, 1e-42F, -1, 1,
                       88.7F, 89,       -87,       -200, 3e38F, 1e-5F,  9,  0.3F};
  x.insert(x.end(), x.begin(), x.begin() + 15);
  const auto check = [&](Tensor (*op)(const Tensor&), double (*oracle)(double)) {
    const std::vector<float> got = result(op, tensor({std::ssize(x)}, x));
    for (size_t i = 0; i < x.size(); ++i) {
      const auto wanted = static_cast<float>(oracle(x[i]));
      const float margin = std::isfinite(wanted) ? std::abs(wanted) * 1e-6F + 1e-44F : 0;
      EXPECT_THAT(got[i], testing::NanSensitiveFloatNear(wanted, margin)) << x[i];
    }
  };
  check(exp, std::exp);
  check(log, std::log);
  check(tanh, std::tanh);
  check(sqrt, std::sqrt);
}

INSTANTIATE_TEST_SUITE_P(Modes, EdgeCases, testing::ValuesIn(every_mode()),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, EdgeCases, testing::ValuesIn(gpu_modes()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
