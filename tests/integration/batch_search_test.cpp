#include "integration/harness/batch_search.h"

#include <gtest/gtest.h>

#include <cmath>

#include "runtime/random.h"

namespace tandem {
namespace {

TEST(BatchSearch, FindsTheEdgeOfALineInAFewPlans) {
  for (uint64_t seed = 0; seed < 300; ++seed) {
    Random random{seed};
    const int64_t answer = std::llround(std::exp(random.uniform(-2, 12)));
    const double fixed = random.uniform(0, 0.9F);
    int plans = 0;
    const auto load = [&](int64_t batch) {
      ++plans;
      return fixed + (1 - fixed) * static_cast<double>(batch) / (static_cast<double>(answer) + 0.5);
    };
    ASSERT_EQ(largest_batch_by_load(load), answer);
    ASSERT_LE(plans, 5) << "seed " << seed;
  }
}

TEST(BatchSearch, EndsOnLoadsThatAreNoLines) {
  for (const int64_t answer : {0, 1, 31, 32, 1000, 123456}) {
    int calls = 0;
    const auto fits = [&](int64_t batch) {
      ++calls;
      return batch <= answer;
    };
    EXPECT_EQ(largest_batch_by_load([&](int64_t batch) { return fits(batch) ? 0.999 : 50; }),
              answer);
    EXPECT_EQ(largest_batch_by_trial(64, fits), answer);
    EXPECT_LT(calls, 100);
  }
  EXPECT_EQ(largest_batch_by_trial(1, [](int64_t) { return true; }), kLargestBatch);
}

}  // namespace
}  // namespace tandem
