#include "ops/cpu/simd/transcendentals.h"

#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <bit>
#include <cmath>
#include <limits>

#include "tests/ops/instruction_set_test.h"

namespace tandem::simd {
namespace {

using Limits = std::numeric_limits<float>;

// Floats of every sign and exponent, the NaNs among them, and then the edges.
std::vector<float> samples() {
  constexpr uint64_t kPrimeStep = 16'411;
  std::vector<float> all;
  for (uint64_t bits = 0; bits <= UINT32_MAX; bits += kPrimeStep)
    all.push_back(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  for (const float edge : {0.0F, 1.0F, 4.0F, 88.72F, 88.73F, 104.0F, Limits::denorm_min(),
                           Limits::min(), Limits::max(), Limits::infinity()}) {
    all.insert(all.end(), {edge, -edge, std::nextafter(edge, 0.0F)});
  }
  return all;
}

double units_in_last_place(float actual, double exact) {
  const auto rounded = static_cast<float>(exact);
  if (std::isnan(actual) || !std::isfinite(rounded)) {
    return actual == rounded || (std::isnan(actual) && std::isnan(rounded)) ? 0 : INFINITY;
  }
  const float size = std::max(std::abs(rounded), Limits::min());
  return std::abs(actual - exact) / std::ldexp(double{Limits::epsilon()}, std::ilogb(size));
}

using Transcendentals = InstructionSetTest;

TEST_P(Transcendentals, AreWithinFourUnitsOfTheCLibrarysDoubles) {
  using enum Transcendental;
  const std::vector<float> inputs = samples();
  for (const auto& [function, exact] : std::vector<std::pair<Transcendental, double (*)(double)>>{
           {kExp, ::exp}, {kLog, ::log}, {kTanh, ::tanh}, {kErf, ::erf}}) {
    std::vector<float> results(inputs.size() + 1, 7);
    map(function, inputs.data(), results.data(), std::ssize(inputs));
    EXPECT_EQ(results.back(), 7);
    std::pair<double, float> worst;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const double error = units_in_last_place(results[i], exact(inputs[i]));
      if (error > worst.first) worst = {error, inputs[i]};
    }
    EXPECT_LE(worst.first, 4) << "function " << static_cast<int>(function) << " at "
                              << worst.second;
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, Transcendentals, testing::Values(HWY_AVX3, HWY_AVX2, HWY_SSE2),
                         set_name);

}  // namespace
}  // namespace tandem::simd
