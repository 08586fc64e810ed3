#pragma once

#include <gtest/gtest.h>
#include <hwy/targets.h>

#include "ops/cpu/simd/product.h"

namespace tandem {

// Runs a test with the vector code of one of Highway's targets.
class InstructionSetTest : public testing::TestWithParam<int64_t> {
 protected:
  void SetUp() override {
    if ((hwy::SupportedTargets() & GetParam()) == 0)
      GTEST_SKIP() << "this CPU lacks the instructions";
    hwy::SetSupportedTargetsForTest(GetParam());
    ASSERT_EQ(simd::instruction_set(), hwy::TargetName(GetParam()));
  }
  void TearDown() override { hwy::SetSupportedTargetsForTest(0); }
};

}  // namespace tandem
