#include "tandem/optimizer.h"

#include <cmath>

#include "tests/support/errors.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

using testing::ElementsAre;
using testing::FloatNear;

// The loss is the sum of x * weight in f16, so the weight's gradient is x.
class Optimizers : public testing::TestWithParam<RunMode> {
 protected:
  void SetUp() override {
    if (GetParam().name.starts_with("gpu")) {
      SKIP_WITHOUT_GPU();
    }
    weight_ = trainable(tensor({2}, {1, 1}, GetParam().device));
  }

  // Gives the weight after a step over these gradients.
  std::vector<float> after(Optimizer& optimizer, const std::vector<std::vector<float>>& gradients) {
    for (const std::vector<float>& x : gradients) {
      const Compiled pass(
          [&](TensorSpan in) {
            const Tensor loss = sum(cast(weight_, DType::kF16) * cast(in[0], DType::kF16));
            &x == &gradients.back() ? optimizer.step(loss) : optimizer.accumulate(loss);
            return Tensors{loss};
          },
          GetParam().options);
      pass({tensor({2}, x, GetParam().device)});
    }
    return weight_.values();
  }

  // The first scale is itself too large for f16.
  static void halve_scale(const Optimizer& optimizer) {
    Tensor scale = optimizer.loss_scaling()[0].tensor;
    scale.assign(scale * 0.5F);
  }

  static auto near(float first, float second) {
    return ElementsAre(FloatNear(first, 1e-5F), FloatNear(second, 1e-5F));
  }

  Tensor weight_;
};

TEST_P(Optimizers, ClippingSeesTheUnscaledMeanOfTheAccumulatedGradients) {
  Sgd sgd({{"w", weight_}}, {.learning_rate = 1},
          {.loss_scaling = true, .clip_norm = 0.5F, .accumulates = true});
  halve_scale(sgd);
  EXPECT_THAT(after(sgd, {{0.5F, 0.75F}, {0.25F, 0.25F}}), near(0.7F, 0.6F));
  EXPECT_THAT(after(sgd, {{0.25F, 0}}), near(0.45F, 0.6F));
}

TEST_P(Optimizers, AStepThatOverflowsLeavesNoTraceInAdamW) {
  AdamW adamw({{"w", weight_}}, {.learning_rate = 0.1F, .weight_decay = 1},
              {.loss_scaling = true, .clip_norm = 9, .accumulates = true});
  halve_scale(adamw);
  EXPECT_THAT(after(adamw, {{4, 0.5F}, {0.5F, 0.5F}}), ElementsAre(1, 1));
  for (const auto& [name, state] : adamw.state()) {
    if (!name.starts_with("loss_scaling")) {
      EXPECT_THAT(state.values(), testing::Each(0)) << name;
    }
  }
  // A first step moves each weight by the rate, and the decay by as much.
  EXPECT_THAT(after(adamw, {{0.5F, -0.125F}, {0.25F, 0}}), near(0.8F, 1));
}

TEST_P(Optimizers, ClippingDoesNotHideAnInfiniteGradient) {
  Sgd sgd({{"w", weight_}}, {}, {.clip_norm = 1});
  EXPECT_THAT(after(sgd, {{INFINITY, 1}}), testing::Each(testing::IsNan()));
}

INSTANTIATE_TEST_SUITE_P(Modes, Optimizers,
                         testing::Values(eager_mode(), level_mode(2), level_mode(3)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, Optimizers, testing::ValuesIn(gpu_modes()),
                         testing::PrintToStringParamName());

TEST(AdamW, GivesTheSameBitsAtEveryLevel) {
  const auto trained = [](const CompileOptions& options) {
    Tensor weight = trainable(random_normal({DType::kF32, {300, 257}}, 1));
    AdamW adamw({{"w", weight}}, {});
    const Compiled step(
        [&](TensorSpan in) {
          adamw.step(sum(weight * in[0]));
          return Tensors{in[0]};
        },
        options);
    for (const uint64_t seed : {2, 3, 4}) step({random_normal(weight.type(), seed)});
    return weight.values();
  };
  const std::vector<float> fused = trained({.opt_level = 3});
  EXPECT_EQ(trained({.eager = true}), fused);
  EXPECT_EQ(trained({.opt_level = 2}), fused);
}

TEST(Accumulating, UpdatesWhatAnyLossReachedAndNothingElse) {
  const Tensors weights{trainable(tensor({1}, {1})), trainable(tensor({1}, {1})),
                        trainable(tensor({1}, {1}))};
  Sgd sgd({{"first", weights[0]}, {"second", weights[1]}, {"unused", weights[2]}},
          {.learning_rate = 0.25F, .weight_decay = 1}, {.no_decay = {"s*"}, .accumulates = true});
  sgd.accumulate(weights[0] * 2);
  sgd.step(weights[1] * 2);
  EXPECT_EQ(weights[0].item(), 0.5F);
  EXPECT_EQ(weights[1].item(), 0.75F);
  EXPECT_EQ(weights[2].item(), 1);
  EXPECT_THAT([&] { Sgd({{"w", weights[0]}}, {}).accumulate(weights[0]); },
              FailsWith("accumulates"));
}

TEST(Losses, RefuseTargetsThatWouldBroadcast) {
  const Tensor x = tensor({2, 1}, {0, 3});
  EXPECT_EQ(mse_loss(x, x * 2).item(), 4.5F);
  EXPECT_EQ(l1_loss(x, x * 2).item(), 1.5F);
  EXPECT_FLOAT_EQ(binary_cross_entropy_with_logits(x * 100, x * 0).item(),
                  (300 + std::log(2.0F)) / 2);
  EXPECT_THAT([&] { mse_loss(x, tensor({2}, {0, 3})); }, FailsWith("mse_loss", "f32[2]"));
}

}  // namespace
}  // namespace tandem
