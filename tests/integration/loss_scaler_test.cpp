#include "integration/optim/loss_scaler.h"

#include "tandem/optimizer.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

using testing::ElementsAre;

// The loss is x * weight in f16, so the weight's gradient is x unless it overflows on the way.
class LossScaling : public testing::TestWithParam<RunMode> {
 protected:
  void SetUp() override {
    if (GetParam().name.starts_with("gpu")) {
      SKIP_WITHOUT_GPU();
    }
    weight_ = trainable(tensor({1}, {1}, GetParam().device));
    sgd_.emplace(NamedTensors{{"w", weight_}}, SgdOptions{0.5F, 0.5F, 0, true});
    step_.emplace(
        [this](TensorSpan in) {
          const Tensor loss = sum(cast(weight_, DType::kF16) * cast(in[0], DType::kF16));
          sgd_->step(loss);
          return Tensors{loss};
        },
        GetParam().options);
  }

  // The weight, its velocity, the scale, the good steps and the skipped ones.
  std::vector<float> step(float x) {
    (*step_)({tensor({1}, {x}, GetParam().device)});
    std::vector<float> state{weight_.item(), sgd_->velocities()[0].tensor.item()};
    for (const auto& [name, value] : sgd_->loss_scaling()) state.push_back(value.item());
    return state;
  }

  Tensor weight_;
  std::optional<Sgd> sgd_;
  std::optional<Compiled> step_;
};

TEST_P(LossScaling, AnOverflowSkipsTheStepAndHalvesTheScale) {
  EXPECT_THAT(step(1), ElementsAre(1, 0, 32768, 0, 1));
  EXPECT_THAT(step(1), ElementsAre(0.5, 1, 32768, 1, 1));
  EXPECT_THAT(step(4), ElementsAre(0.5, 1, 16384, 0, 2));
  EXPECT_THAT(step(NAN), ElementsAre(0.5, 1, 8192, 0, 3));
  EXPECT_THAT(step(4), ElementsAre(-1.75, 4.5, 8192, 1, 3));
}

TEST_P(LossScaling, TheScaleDoublesAfterAnInterval) {
  step(1);
  sgd_->loss_scaling()[1].tensor.assign(
      full({}, LossScaler::kGrowthInterval - 2, GetParam().device));
  EXPECT_EQ(step(1)[2], 32768);
  EXPECT_THAT(step(1), ElementsAre(-0.25, 1.5, 65536, 0, 1));
}

INSTANTIATE_TEST_SUITE_P(Modes, LossScaling,
                         testing::Values(eager_mode(), level_mode(2), level_mode(3)),
                         testing::PrintToStringParamName());
INSTANTIATE_TEST_SUITE_P(Gpu, LossScaling, testing::ValuesIn(gpu_modes()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
