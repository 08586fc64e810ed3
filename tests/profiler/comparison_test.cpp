#include "profiler/analysis/comparison.h"

#include <gtest/gtest.h>

#include <array>
#include <random>

namespace tandem::profiler {
namespace {

constexpr int kTrials = 1000;

// Each is the size of a change in the logarithm of a step's time.
struct Noise {
  double jitter = 0.01;
  // Of a random walk, for each step.
  double drift = 0;
  // While a neighbour is busy, which lasts for about ten steps and comes about every forty.
  double burst = 0;
  // Of each process, for all its life.
  double offset = 0;
};

class SimulatedMachine {
 public:
  explicit SimulatedMachine(Noise noise) : noise_(noise) {}

  double process_offset() { return noise_.offset * normal_(random_); }
  bool toss(double chance) { return std::bernoulli_distribution(chance)(random_); }

  double step(double offset) {
    level_ = 0.99 * level_ + noise_.drift * normal_(random_);
    is_busy_ = is_busy_ ? toss(0.9) : toss(0.03);
    const double burst = is_busy_ ? noise_.burst * (1 + 0.3 * normal_(random_)) : 0;
    return std::exp(level_ + burst + offset + noise_.jitter * normal_(random_));
  }

  Comparison compare(double speed_up, int rounds, int pairs) {
    std::vector<Round> all(rounds);
    for (Round& round : all) {
      const double first = process_offset();
      const double second = process_offset() - std::log(speed_up);
      bool first_leads = false;
      for (int lap = 0; lap < pairs; ++lap) {
        first_leads = lap % 2 == 0 ? toss(0.5) : !first_leads;
        const double earlier = step(first_leads ? first : second);
        const double later = step(first_leads ? second : first);
        round.push_back(first_leads ? Pair{earlier, later} : Pair{later, earlier});
      }
    }
    return compare_rounds(all);
  }

  std::vector<double> run_alone(double cost) {
    // Minutes have passed.
    for (int idle = 0; idle < 300; ++idle) step(0);
    const double offset = process_offset() + std::log(cost);
    std::vector<double> seconds(30);
    for (double& one : seconds) one = step(offset);
    return seconds;
  }

 private:
  Noise noise_;
  std::mt19937 random_{1};
  std::normal_distribution<double> normal_;
  double level_ = 0;
  bool is_busy_ = false;
};

constexpr Noise kEverything{.drift = 0.01, .burst = 0.5, .offset = 0.01};

TEST(Comparison, ItsIntervalCoversTheTruthAboutNineteenTimesInTwenty) {
  for (const Noise& noise :
       {Noise(), Noise{.drift = 0.03}, Noise{.burst = 0.7}, Noise{.offset = 0.03}, kEverything}) {
    for (const auto& [rounds, pairs] : {std::pair{3, 1}, {6, 2}, {6, 16}, {16, 10}}) {
      SimulatedMachine machine(noise);
      int misses = 0;
      for (int trial = 0; trial < kTrials; ++trial)
        misses += machine.compare(1.3, rounds, pairs).speed_up.excludes(1.3);
      SCOPED_TRACE(testing::Message()
                   << "drift " << noise.drift << ", burst " << noise.burst << ", offset "
                   << noise.offset << ", " << rounds << " rounds of " << pairs);
      EXPECT_LE(misses, 0.075 * kTrials);
      // An interval that is always right is wider than it need be.
      EXPECT_GE(misses, 0.01 * kTrials);
    }
  }
}

TEST(Comparison, FindsFivePercentOnANoisyMachine) {
  SimulatedMachine machine(kEverything);
  int found = 0;
  for (int trial = 0; trial < kTrials; ++trial)
    found += verdict_on(machine.compare(1.05, 8, 10).speed_up) == Verdict::kFaster;
  EXPECT_GE(found, 0.97 * kTrials);
}

TEST(Comparison, OneProcessOfEachSideProvesNothing) {
  const Comparison comparison = SimulatedMachine({}).compare(2, 1, 1000);
  EXPECT_NEAR(comparison.speed_up.value, 2, 0.01);
  EXPECT_NEAR(comparison.first_rate, 1, 0.01);
  EXPECT_EQ(verdict_on(comparison.speed_up), Verdict::kUndecided);
  EXPECT_EQ(gate_on(comparison.speed_up, 0.02), Gate::kCannotTell);
}

TEST(Comparison, VerdictsAndGatesFollowTheInterval) {
  EXPECT_EQ(verdict_on({1.01, 1.005, 1.019}), Verdict::kSame);
  EXPECT_EQ(verdict_on({1.02, 1.005, 1.03}), Verdict::kFaster);
  EXPECT_EQ(verdict_on({0.9, 0.8, 0.99}), Verdict::kSlower);
  EXPECT_EQ(verdict_on({1.0, 0.97, 1.01}), Verdict::kUndecided);
  EXPECT_EQ(gate_on({0.99, 0.985, 0.995}, 0.02), Gate::kPass);
  EXPECT_EQ(gate_on({0.97, 0.95, 0.99}, 0.02), Gate::kCannotTell);
  EXPECT_EQ(gate_on({0.96, 0.95, 0.97}, 0.02), Gate::kFail);
}

TEST(SeparateRuns, RarelyFailAGateByChanceAndStillShowALargeLoss) {
  SimulatedMachine machine({.drift = 0.01, .burst = 0.2, .offset = 0.02});
  const auto fails = [&](double cost) {
    const std::vector<double> first = machine.run_alone(1);
    return gate_on(speed_up_between_runs(first, machine.run_alone(cost), kDriftBetweenRuns),
                   0.02) == Gate::kFail;
  };
  int false_alarms = 0;
  int caught = 0;
  for (int trial = 0; trial < kTrials; ++trial) {
    false_alarms += fails(1);
    caught += fails(1.5);
  }
  EXPECT_LE(false_alarms, 0.05 * kTrials);
  EXPECT_GE(caught, 0.85 * kTrials);
}

TEST(Statistics, GivesStudentsInterval) {
  // The logarithms are -1, 0 and 1, and t is 4.3027 for two degrees of freedom.
  const Estimate rate = estimate_rate(std::array{std::exp(-1.0), 1.0, std::exp(1.0)});
  EXPECT_NEAR(rate.value, 3 / (1 + 2 * std::cosh(1.0)), 1e-12);
  EXPECT_NEAR(std::log(rate.high / rate.value), 4.3027 / std::sqrt(3.0), 1e-4);
  EXPECT_TRUE(std::isnan(estimate_rate(std::array{2.0}).low));
  EXPECT_FALSE(speed_up_between_runs(std::array{1.0}, std::array{9.0, 9.1}, 0).excludes(1));
}

}  // namespace
}  // namespace tandem::profiler
