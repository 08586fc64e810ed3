#include "ops/defs/quantize.h"

#include <hwy/targets.h>

#include <cmath>
#include <numeric>

#include "ops/codes/bit_allocation.h"
#include "ops/core/apply.h"
#include "ops/core/tensor_impl.h"
#include "ops/defs/fused.h"
#include "runtime/random.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

struct Packed {
  std::vector<float> values;
  std::vector<int64_t> bits;
  float mean_squared_range = 0;
};

struct Matrix {
  Coding coding;
  std::vector<float> values;
  int64_t planes = 0;
  std::optional<int> most_bits;

  Packed round_trip(Device device, int64_t key = 1) const {
    // The CPU's kernels come with the JIT, which a compiled function loads.
    const Compiled loads_jit([](TensorSpan) { return Tensors(); });
    const Access whole{2, DType::kF32, {coding.columns, 1}};
    const LoopProgram copy{{coding.rows(), coding.columns},
                           {whole},
                           {{ScalarFn::kLoad}},
                           {{{kInnerOperand, DType::kF32, whole.strides}}}};
    const CodingControls controls{key, coding.end_of_header(), planes};
    const Tensor pool =
        allocate_tensor({DType::kU8, {controls.offset + planes * coding.plane_bytes()}}, device);
    const Tensor x = tensor(copy.extents, values, device);
    const Tensor range =
        apply_one(Quantize{copy, {coding}, 0, most_bits, {f32({1})}},
                  {pool, Tensor::from_memory({DType::kI64, {3}}, &controls, device), x});

    const LoopProgram unpack{copy.extents,
                             {{0, DType::kF32, whole.strides, false, coding}},
                             copy.body,
                             {{{0, DType::kF32, whole.strides}}}};
    Packed result{.values = apply_one(Fused{unpack, {x.type()}}, {pool}).values(),
                  .mean_squared_range = range.item()};
    std::vector<SamplePlace> places(coding.samples);
    device.backend().stream().download(places.data(), buffer_of(pool)->data() + coding.header,
                                       coding.samples * int64_t{sizeof(SamplePlace)});
    for (const SamplePlace& place : places) result.bits.push_back(place.bits);
    return result;
  }
};

Matrix random_matrix(uint64_t seed) {
  Random random{seed};
  Matrix matrix{{1 + random.below(6), 1 + random.below(300), 16 * (1 + random.below(6)),
                 256 * random.below(3)}};
  const Coding& coding = matrix.coding;
  const int most_bits = 1 + static_cast<int>(random.below(8));
  matrix.planes = coding.samples + random.below(coding.samples * (most_bits - 1) + 1);
  if (seed % 2 == 0) matrix.most_bits = most_bits;
  for (int64_t sample = 0; sample < coding.samples; ++sample) {
    const float scale = std::exp(random.uniform(-3, 3));
    for (int64_t i = 0; i < coding.sample_rows * coding.columns; ++i)
      matrix.values.push_back(scale * (random.normal() + 1));
  }
  return matrix;
}

void expect_the_reference(Device device, uint64_t cases) {
  for (uint64_t seed = 0; seed < cases; ++seed) {
    const Matrix matrix = random_matrix(seed);
    const Packed expected = matrix.round_trip(Device("reference"));
    const Packed actual = matrix.round_trip(device);
    ASSERT_EQ(actual.bits, expected.bits) << "seed " << seed;
    ASSERT_TRUE(actual.values == expected.values) << "seed " << seed;
    ASSERT_FLOAT_EQ(actual.mean_squared_range, expected.mean_squared_range);
  }
}

TEST(Quantize, GivesTheReferencesBitsWithEachInstructionSet) {
  for (const int64_t target : {HWY_AVX3, HWY_AVX2, HWY_SSE2}) {
    if ((hwy::SupportedTargets() & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    expect_the_reference({}, random_case_count(12));
    hwy::SetSupportedTargetsForTest(0);
  }
}

TEST(QuantizeOnGpu, GivesTheReferencesBits) {
  SKIP_WITHOUT_GPU();
  expect_the_reference(Device("cuda:0"), 4);
}

TEST(Quantize, StaysWithinOneStepAndSpendsExactlyItsPlanes) {
  for (uint64_t seed = 0; seed < random_case_count(20); ++seed) {
    const Matrix matrix = random_matrix(seed);
    const Coding& coding = matrix.coding;
    const Packed packed = matrix.round_trip({});
    ASSERT_EQ(std::reduce(packed.bits.begin(), packed.bits.end()), matrix.planes);
    ASSERT_LE(std::ranges::max(packed.bits), matrix.most_bits.value_or(8));
    for (int64_t first = 0; first < coding.rows(); first += 256) {
      for (int64_t column = 0; column < coding.columns; column += 7) {
        std::vector<float> group;
        for (int64_t row = first; row < std::min(first + 256, coding.rows()); ++row)
          group.push_back(matrix.values[row * coding.columns + column]);
        const auto [low, high] = std::ranges::minmax(group);
        // Each bound is rounded outwards to eight significant bits.
        const float range = (high - low + std::abs(low) / 128) * (1 + 1.0F / 127);
        for (int64_t row = first; row < first + std::ssize(group); ++row) {
          const float step =
              range / static_cast<float>((1 << packed.bits[row / coding.sample_rows]) - 1);
          ASSERT_LE(std::abs(packed.values[row * coding.columns + column] - group[row - first]),
                    step)
              << "seed " << seed;
        }
      }
    }
  }
}

TEST(Quantize, IsUnbiasedForEachValue) {
  constexpr int kDraws = 2000;
  Matrix matrix{{1, 64, 16}, random_uniform(f32({1024}), 0, 100, 103).values(), 1};
  std::vector<double> sums(matrix.values.size());
  for (int key = 0; key < kDraws; ++key) {
    const Packed packed = matrix.round_trip(
        {}, static_cast<int64_t>(Random{static_cast<uint64_t>(key)}.bits() >> 32));
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += packed.values[i];
  }
  // One bit over a range of 3 has a deviation of at most 1.5.
  for (size_t i = 0; i < sums.size(); ++i)
    ASSERT_NEAR(sums[i] / kDraws, matrix.values[i], 4.5 * 1.5 / std::sqrt(kDraws));
}

TEST(Quantize, KeepsZerosAndTinyValues) {
  Matrix matrix{{1, 256, 16}, std::vector<float>(4096), 2};
  EXPECT_EQ(matrix.round_trip({}).values, matrix.values);
  for (const float size : {1e-30F, 1e-42F}) {
    for (size_t i = 0; i < matrix.values.size(); ++i)
      matrix.values[i] = size * static_cast<float>(1 + i % 5);
    for (const float value : matrix.round_trip({}).values)
      ASSERT_TRUE(value >= 0 && value < 1e-29F) << value;
  }
}

TEST(Quantize, GivesMoreBitsToTheSampleWithTheWiderRange) {
  Matrix matrix{{2, 256, 16}, random_normal(f32({8192}), 0).values(), 6, 8};
  for (size_t i = 4096; i < matrix.values.size(); ++i) matrix.values[i] *= 64;
  EXPECT_EQ(matrix.round_trip({}).bits, (std::vector<int64_t>{1, 5}));
  matrix.most_bits = 4;
  EXPECT_EQ(matrix.round_trip({}).bits, (std::vector<int64_t>{2, 4}));
  matrix.most_bits.reset();
  EXPECT_EQ(matrix.round_trip({}).bits, (std::vector<int64_t>{3, 3}));
}

TEST(BitAllocation, MatchesAnExhaustiveSearch) {
  for (uint64_t seed = 0; seed < random_case_count(200); ++seed) {
    Random random{seed};
    std::vector<BitClaim> claims(4);
    for (BitClaim& claim : claims) claim.sensitivity = std::exp(random.uniform(-8, 8));
    const int64_t budget = 4 + random.below(13);
    const auto error = [&](const std::vector<int64_t>& bits) {
      double total = 0;
      for (size_t i = 0; i < bits.size(); ++i)
        total += claims[i].sensitivity / std::pow((1 << bits[i]) - 1, 2);
      return total;
    };
    double least = INFINITY;
    for (int code = 0; code < 256; ++code) {
      const std::vector<int64_t> bits{1 + code % 4, 1 + code / 4 % 4, 1 + code / 16 % 4,
                                      1 + code / 64};
      if (std::reduce(bits.begin(), bits.end()) <= budget) least = std::min(least, error(bits));
    }
    ASSERT_DOUBLE_EQ(error(allocate_planes(claims, budget, 4)), least) << "seed " << seed;
  }
}

TEST(BitAllocation, WeighsALayerByItsSize) {
  const std::vector<BitClaim> claims{{1, 10, 1000}, {1, 10, 10}};
  const std::vector<int64_t> planes = allocate_planes(claims, 20200, 8);
  EXPECT_LE(planes[0] * 1000 + planes[1] * 10, 20200);
  EXPECT_GT(planes[1], 2 * planes[0]);
}

}  // namespace
}  // namespace tandem
