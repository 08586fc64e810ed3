// The arithmetic of a run: its rates, its counts and its scores.
#include <rapidcheck.h>

#include <cmath>

#include "integration/training/result.h"
#include "integration/training/run_plan.h"
#include "tests/support/errors.h"

namespace tandem {
namespace {

TEST(Schedule, KnownRates) {
  EXPECT_EQ(scheduled_rate(Schedule::kConstant, 0.1F, 1000, 0), 0.1F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kCosine, 0.1F, 45, 90), 0.05F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kCosine, 0.1F, 60, 90), 0.025F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kStep, 0.1F, 29, 90), 0.1F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kStep, 0.1F, 30, 90), 0.01F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kStep, 0.1F, 60, 90), 0.001F);
}

TEST(Schedule, StartsAtTheBaseRateAndFallsWithoutReachingZero) {
  EXPECT_TRUE(rc::check([] {
    const Schedule schedule = *rc::gen::element(Schedule::kCosine, Schedule::kStep);
    const int64_t total = *rc::gen::inRange(2, 1'000'000);
    const int64_t step = *rc::gen::inRange<int64_t>(1, total);
    const auto rate = [&](int64_t at) { return scheduled_rate(schedule, 0.1F, at, total); };
    RC_ASSERT(rate(0) == 0.1F);
    RC_ASSERT(rate(step) <= rate(step - 1));
    RC_ASSERT(rate(total - 1) > 0.0F);
  }));
}

TEST(RunPlan, WarmUpComesOnTopOfTheTimedSteps) {
  EXPECT_EQ(plan_run({.warm_up_steps = 5, .timed_steps = 3}, 10, {}).end_step, 8);
  EXPECT_EQ(plan_run({.warm_up = false, .timed_steps = 3}, 10, {}).end_step, 3);
  EXPECT_EQ(plan_run({}, 10, {}).end_step, std::nullopt);
}

TEST(RunPlan, EveryEpochKeepsAStepToTime) {
  EXPECT_EQ(plan_run({.epochs = 3}, 10, {}).warm_up_steps, 2);
  EXPECT_EQ(plan_run({.epochs = 3}, 1, {}).warm_up_steps, 0);
  EXPECT_EQ(plan_run({.epochs = 3}, 10, {.step = 8}).warm_up_steps, 1);
  EXPECT_THAT([] { plan_run({.warm_up_steps = 10, .epochs = 3}, 10, {}); },
              FailsWith("--warm-up-iter 10", "no step to time"));
}

TEST(RunPlan, TheSameCountFinishesAnInterruptedRunAndAnyOtherAddsSteps) {
  const Progress interrupted{.step = 14, .first_step = 10, .end_step = 20};
  const Progress finished{.step = 20, .first_step = 10, .end_step = 20};
  EXPECT_EQ(plan_run({.timed_steps = 8}, 7, interrupted).end_step, 20);
  EXPECT_EQ(plan_run({.timed_steps = 1}, 7, interrupted).end_step, 17);
  EXPECT_EQ(plan_run({.timed_steps = 8}, 7, finished).end_step, 30);
}

TEST(Schedule, WarmsUpToTheSchedulesOwnRate) {
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kConstant, 0.1F, 0, 0, 4), 0.025F);
  EXPECT_EQ(scheduled_rate(Schedule::kConstant, 0.1F, 3, 0, 4), 0.1F);
  EXPECT_FLOAT_EQ(scheduled_rate(Schedule::kCosine, 0.1F, 4, 8, 10), 0.025F);
  EXPECT_THAT([] { scheduled_rate(Schedule::kCosine, 0.1F, 8, 8); }, FailsWith("step 8"));
}

TEST(Objective, ScoresLargeTiedMissingAndIgnoredLogits) {
  const Objective objective{
      .scored = {0}, .labels = {{"labels", {DType::kI64, {1}}}}, .classes = 6};
  const Tensor logits = Tensor::from_values(
      {DType::kF32, {5, 6}}, std::vector<float>{1000, 0,   -1000, -1, -1, -1,  // large
                                                3,    3,   3,     3,  3,  3,   // tied
                                                0,    200, 1,     0,  0,  0,   // right
                                                1,    NAN, 0,     0,  0,  0,   // missing
                                                9,    0,   0,     0,  0,  0});
  const Tensor labels =
      Tensor::from_values({DType::kI64, {5}}, std::vector<float>{1, 5, 1, 0, -100});
  const Tensors scores = objective.scores({&logits, 1}, labels, /*counts_hits=*/true);
  using testing::ElementsAre;
  EXPECT_THAT(scores[Objective::kLossSum].values(),
              ElementsAre(1000, testing::FloatEq(std::log(6.0F)), 0, testing::IsNan(), 0));
  EXPECT_THAT(scores[Objective::kTargets].values(), ElementsAre(1, 1, 1, 1, 0));
  EXPECT_THAT(scores[Objective::kTop1Hits].values(), ElementsAre(0, 0, 1, 0, 0));
  EXPECT_THAT(scores[Objective::kTop5Hits].values(), ElementsAre(1, 0, 1, 0, 0));
}

TEST(StepTimes, LeaveOutShortBatches) {
  const StepTimes times = *summarize_steps({{8, 4.0}, {8, 1.0}, {3, 0.1}, {8, 2.0}, {8, 9.0}});
  EXPECT_EQ(times.median, 3);
  EXPECT_EQ(times.fastest, 1);
  EXPECT_DOUBLE_EQ(times.images_per_second(), 8.0 / 3);
  EXPECT_FALSE(summarize_steps({}).has_value());
}

}  // namespace
}  // namespace tandem
