#include "profiler/analysis/diff.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "tests/profiler/made_up_profiles.h"

namespace tandem::profiler {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

double gain(const Diff& diff, Cause cause) {
  return diff.causes.at(static_cast<size_t>(cause)).gain();
}

double layer_gain(const Diff& diff, std::string_view name) {
  return std::ranges::find(diff.layers, name, &LayerDiff::name)->gain();
}

TEST(Diff, GivesEachChangeItsCause) {
  KernelRecord slow_conv = kernel("conv1", "ConvolutionForward", 10, "direct");
  slow_conv.layout_copy = 1;
  slow_conv.idle = 0.5;
  KernelRecord fused = kernel("bn", "JITExecutor", 4);
  fused.sources = {{"bn", "forward", 0.75}, {"relu", "forward", 0.25}};
  const Profile first =
      profile_of({slow_conv, kernel("bn", "BatchNormForward", 5), kernel("relu", "Elemwise", 3),
                  kernel("conv2", "ConvolutionForward", 7, "direct"), kernel("fc", "Copy", 2),
                  kernel("", "CollectiveComm", 6)});
  const Profile second = profile_of({kernel("conv1", "ConvolutionForward", 6, "winograd"), fused,
                                     kernel("conv2", "ConvolutionForward", 7.25, "direct")});

  const Diff diff = diff_profiles(first, second);

  EXPECT_EQ(gain(diff, Cause::kConvolutionAlgorithms), 3);
  EXPECT_EQ(gain(diff, Cause::kLayoutCopies), 1 + 2);
  EXPECT_EQ(gain(diff, Cause::kFusion), 5 + 3 - 4);
  EXPECT_EQ(gain(diff, Cause::kDispatch), 0.5);
  EXPECT_EQ(gain(diff, Cause::kCommunication), 6);
  EXPECT_EQ(gain(diff, Cause::kUnexplained), -0.25);
  EXPECT_EQ(layer_gain(diff, "bn"), 5 - 3);
  EXPECT_EQ(layer_gain(diff, "relu"), 3 - 1);
  EXPECT_FALSE(diff.is_within_noise());
}

TEST(Diff, PartsAFusedConvolutionsGainIntoAlgorithmAndFusion) {
  const Profile first = profile_of(
      {kernel("conv1", "ConvolutionForward", 10, "onednn"), kernel("bn1", "BatchNormForward", 5),
       kernel("conv2", "ConvolutionForward", 7, "direct"), kernel("bn2", "BatchNormForward", 3)});
  const auto fused = [](const std::string& number, double seconds, const std::string& algorithm) {
    KernelRecord record =
        kernel("conv" + number, "ConvolutionForward", seconds, "fused:" + algorithm);
    record.op = "conv, batch_norm";
    record.sources = {{"conv" + number, "forward", 0.5}, {"bn" + number, "forward", 0.5}};
    record.loops = 1;
    return record;
  };
  const Diff diff =
      diff_profiles(first, profile_of({fused("1", 5, "winograd"), fused("2", 8.5, "direct")}));
  EXPECT_DOUBLE_EQ(gain(diff, Cause::kConvolutionAlgorithms), 10 - (5 - 1));
  EXPECT_DOUBLE_EQ(gain(diff, Cause::kFusion), (5 - 1) + (7 + 3 - 8.5));
  EXPECT_EQ(gain(diff, Cause::kUnexplained), 0);
}

TEST(Diff, MeetsEachProductOfAKernelThatHasSeveral) {
  const auto backward = [](const std::string& type, double seconds, const std::string& algorithm) {
    KernelRecord record = kernel("conv", type, seconds, algorithm);
    record.sources = {{"conv", "backward"}};
    return record;
  };
  const Diff of_pair =
      diff_profiles(profile_of({backward("ConvolutionBackwardData", 5, "direct"),
                                backward("ConvolutionBackwardFilter", 7, "onednn")}),
                    profile_of({backward("ConvolutionBackward", 8, "fused:direct")}));
  EXPECT_DOUBLE_EQ(gain(of_pair, Cause::kFusion), 5 - 4);
  EXPECT_DOUBLE_EQ(gain(of_pair, Cause::kConvolutionAlgorithms), 7 - 4);

  KernelRecord chain = kernel("a", "ConvolutionForward", 8, "fused:depthwise+direct");
  chain.op = "fused_conv2d_chain conv2d,relu";
  chain.sources = {{"a", "forward", 0.75}, {"relu", "forward", 0}, {"b", "forward", 0.25}};
  const Diff of_chain = diff_profiles(profile_of({kernel("a", "ConvolutionForward", 9, "onednn"),
                                                  kernel("b", "ConvolutionForward", 4, "direct")}),
                                      profile_of({chain}));
  EXPECT_DOUBLE_EQ(gain(of_chain, Cause::kConvolutionAlgorithms), 9 - 6);
  EXPECT_DOUBLE_EQ(gain(of_chain, Cause::kFusion), 4 - 2);
}

TEST(Diff, TheRoundsGiveEachCauseItsInterval) {
  std::vector<Diff> rounds;
  for (const double seconds : {4, 5, 6}) {
    rounds.push_back(
        diff_profiles(profile_of({kernel("conv", "ConvolutionForward", 10, "direct")}),
                      profile_of({kernel("conv", "ConvolutionForward", seconds, "winograd")})));
  }
  const Diff diff = mean_of_rounds(rounds);
  const DiffPart& algorithms = diff.causes.at(static_cast<size_t>(Cause::kConvolutionAlgorithms));
  EXPECT_DOUBLE_EQ(algorithms.gain(), 5);
  EXPECT_NEAR(algorithms.reach, 4.3027 / std::sqrt(3.0), 1e-4);
  EXPECT_DOUBLE_EQ(layer_gain(diff, "conv"), 5);
}

TEST(Diff, ExplainsNothingWhenOnlyTheTimesDiffer) {
  const auto taking = [](double seconds) {
    return profile_of({kernel("conv", "ConvolutionForward", seconds, "direct"),
                       kernel("relu", "Elemwise", seconds), kernel("relu", "Elemwise", seconds),
                       kernel("fc", "Copy", seconds)});
  };
  EXPECT_EQ(gain(diff_profiles(taking(2), taking(1)), Cause::kUnexplained), 4);
}

TEST(Diff, PartsSumToTheGap) {
  EXPECT_TRUE(rc::check([] {
    const auto draw_time = [] { return *rc::gen::inRange(0, 1000) * 1e-3; };
    const auto draw_profile = [&] {
      std::vector<KernelRecord> kernels(*rc::gen::inRange(1, 12));
      for (KernelRecord& drawn : kernels) {
        drawn = kernel(*rc::gen::element<std::string>("a.x", "a.y", "b", ""),
                       *rc::gen::element<std::string>("ConvolutionForward", "Copy", "Elemwise",
                                                      "CollectiveComm"),
                       draw_time(), *rc::gen::element<std::string>("one", "other"));
        drawn.idle = draw_time();
        drawn.layout_copy = drawn.seconds() * draw_time();
        if (*rc::gen::arbitrary<bool>())
          drawn.sources = {{"a.x", "forward", 0.3}, {"c.weight", "update", 0.7}};
      }
      Profile profile = profile_of(kernels);
      profile.input_seconds = draw_time();
      profile.slow_rank_seconds = draw_time();
      profile.step_seconds = {20 * draw_time()};
      return profile;
    };
    const Profile first = draw_profile();
    const Diff diff = diff_profiles(first, draw_profile(), *rc::gen::inRange(0, 3));
    double by_cause = 0;
    double by_layer = 0;
    for (const DiffPart& cause : diff.causes) by_cause += cause.gain();
    for (const LayerDiff& layer : diff.layers) by_layer += layer.gain();
    RC_ASSERT(std::abs(by_cause - diff.step.gain()) < 1e-9);
    RC_ASSERT(std::abs(by_layer - diff.step.gain()) < 1e-9);
    for (const DiffPart& cause : diff_profiles(first, first).causes) RC_ASSERT(cause.gain() == 0);
  }));
}

TEST(Diff, CountsTheStepsThatRepayStartUp) {
  Profile plain = profile_of({kernel("a", "Elemwise", 1)});
  Profile tuned = profile_of({kernel("a", "Elemwise", 0.75)});
  plain.run->caches = tuned.run->caches = "cold";
  EXPECT_EQ(diff_profiles(plain, tuned).payback_steps, std::nullopt);
  tuned.run->tune_seconds = 10;
  tuned.run->compile_seconds = 0.1;
  EXPECT_EQ(diff_profiles(plain, tuned).payback_steps, 41);
  EXPECT_EQ(diff_profiles(tuned, plain).payback_steps, 41);
  // A program's own profile knows nothing of its start-up.
  plain.run->caches.clear();
  EXPECT_EQ(diff_profiles(plain, tuned).payback_steps, std::nullopt);
}

TEST(Diff, WarnsOfWhatMakesProfilesUnlike) {
  const Profile first = profile_of({kernel("a", "Elemwise", 1)});
  Profile second = first;
  EXPECT_THAT(diff_profiles(first, second).warnings, ElementsAre());
  second.run->hardware = "another";
  second.run->threads = 8;
  second.run->precision = "bf16";
  EXPECT_THAT(diff_profiles(first, second).warnings,
              ElementsAre(HasSubstr("machine"), HasSubstr("threads"), HasSubstr("precision")));
}

}  // namespace
}  // namespace tandem::profiler
