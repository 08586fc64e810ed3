// Integers, bools and doubles in every back end.
#include <cmath>
#include <numeric>

#include "ops/core/fault_flag.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "runtime/random.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

using enum DType;
using testing::ElementsAre;

constexpr std::array kIntegers{kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64};

template <class T>
Tensor tensor_of(DType dtype, const std::vector<T>& values, Shape shape = {}) {
  if (shape.empty()) shape = {std::ssize(values)};
  std::vector<uint64_t> memory(values.size());
  for (size_t i = 0; i < values.size(); ++i) Number(dtype, values[i]).store(memory.data(), i);
  return Tensor::from_memory({dtype, shape}, memory.data());
}
Tensor integers(DType dtype, const Shape& values) { return tensor_of(dtype, values); }

template <class T = int64_t>
std::vector<T> elements(const Tensor& tensor) {
  std::vector<uint64_t> memory(tensor.type().elements());
  tensor.to_memory(memory.data());
  std::vector<T> values(memory.size());
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = Number::at(memory.data(), tensor.dtype(), i).as<T>();
  return values;
}

// Small values and the ends of the type come up often.
Tensor random_integers(DType dtype, const Shape& shape, uint64_t seed) {
  Random random{seed};
  std::vector<uint64_t> values(TensorType(dtype, shape).elements());
  for (uint64_t& value : values) {
    const uint64_t highest_bit = uint64_t{1} << (8 * size_of(dtype) - 1);
    const uint64_t small = random.below(7) - 3;
    value = std::array{random.bits(), small, highest_bit + small}[random.below(3)];
  }
  return tensor_of(dtype, values, shape);
}

std::vector<RunMode> modes_on(bool gpu) {
  if (gpu) return {gpu_modes()[0], gpu_modes()[2]};
  return {reference_mode(), eager_mode(), level_mode(3)};
}

class ElementTypes : public testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    if (GetParam()) SKIP_WITHOUT_GPU();
  }
};

TEST_P(ElementTypes, IntegersAreExactAndWrap) {
  const Function function = [](TensorSpan in) {
    return Tensors{in[0] * in[0],     in[1] + in[1], in[2] / in[3],  remainder(in[2], in[3]),
                   pow(in[4], in[5]), sum(in[0]),    max(in[6], {0})};
  };
  const Tensors inputs{integers(kI64, {100003, 1LL << 53, 1}),
                       integers(kU8, {200}),
                       integers(kI32, {-7, 7, INT32_MIN, 5}),
                       integers(kI32, {2, -2, -1, 0}),
                       integers(kI64, {3, 2, -1, 2, 0}),
                       integers(kI64, {39, 64, -3, -1, 0}),
                       integers(kU64, {5, -2, 7})};
  for (const RunMode& mode : modes_on(GetParam())) {
    SCOPED_TRACE(mode.name);
    const Tensors got = mode.run(function, inputs);
    EXPECT_THAT(elements(got[0]), ElementsAre(10000600009, 0, 1));
    EXPECT_THAT(elements(got[1]), ElementsAre(144));
    EXPECT_THAT(elements(got[2]), ElementsAre(-3, -3, INT32_MIN, 0));
    EXPECT_THAT(elements(got[3]), ElementsAre(-1, 1, 0, 0));
    EXPECT_THAT(elements(got[4]), ElementsAre(4052555153018976267, 0, -1, 0, 1));
    EXPECT_THAT(elements(got[5]), ElementsAre((1LL << 53) + 100004));
    EXPECT_THAT(elements<uint64_t>(got[6]), ElementsAre(UINT64_MAX - 1));
  }
}

TEST_P(ElementTypes, FloatsBecomeIntegersByOneRule) {
  const Function function = [](TensorSpan in) {
    return Tensors{cast(in[0], kI64), cast(in[0], kU8), cast(in[0], kU64), cast(in[0], kBool)};
  };
  for (const RunMode& mode : modes_on(GetParam())) {
    SCOPED_TRACE(mode.name);
    const Tensors got = mode.run(function, {tensor({6}, {-1.9F, 300.5F, NAN, 0x1p63F, -1e30F, 0})});
    EXPECT_THAT(elements(got[0]), ElementsAre(-1, 300, 0, INT64_MAX, INT64_MIN, 0));
    EXPECT_THAT(elements(got[1]), ElementsAre(255, 44, 0, 255, 0, 0));
    EXPECT_THAT(elements<uint64_t>(got[2]), ElementsAre(0, 300, 0, uint64_t{1} << 63, 0, 0));
    EXPECT_THAT(elements(got[3]), ElementsAre(1, 1, 1, 1, 1, 0));
  }
}

TEST_P(ElementTypes, EveryIntegerTypeMatchesTheReference) {
  const Function function = [](TensorSpan in) {
    const Tensor& a = in[0];
    const Tensor& b = in[1];
    const Tensor wide = cast(a, a.dtype() == kU8 ? kU32 : a.dtype());
    return Tensors{a * b - a,
                   a / b + remainder(a, b),
                   pow(a, b),
                   where(greater(a, b), abs(a), minimum(-a, b)),
                   logical_or(equal(a, b), logical_not(cast(a, kBool))),
                   cast(a, kI16) + cast(cast(b, kU32), kI16),
                   cast(cast(a, kF64), kI64),
                   cast(cast(a, kF32), kU64),
                   sum(wide, {0}),
                   max(wide, {1}),
                   stacked_product(a, a, {false, true}),
                   window(transpose(a, {1, 0}), {{-1, 9}, {0, 5}}, {a.dtype(), INT64_MAX - 5})};
  };
  for (const DType dtype : kIntegers) {
    const Tensors inputs{random_integers(dtype, {5, 72}, 1), random_integers(dtype, {72}, 2)};
    const Tensors expected = reference_mode().run(function, inputs);
    for (const RunMode& mode : modes_on(GetParam())) {
      const Tensors got = mode.run(function, inputs);
      for (size_t i = 0; i < got.size(); ++i) {
        EXPECT_EQ(got[i].type(), expected[i].type());
        EXPECT_EQ(elements(got[i]), elements(expected[i])) << mode << format_as(dtype) << " " << i;
      }
    }
  }
}

TEST_P(ElementTypes, LongReductionsOfIntegersMergeExactly) {
  const Tensor x = random_integers(kI64, {40000, 3}, 3);
  const Shape values = elements(x);
  uint64_t wrapped = 0;
  for (const int64_t value : values) wrapped += static_cast<uint64_t>(value);
  const auto total = static_cast<int64_t>(wrapped);
  for (const RunMode& mode : modes_on(GetParam())) {
    const Tensors got =
        mode.run([](TensorSpan in) { return Tensors{sum(in[0]), max(in[0], {0, 1})}; }, {x});
    EXPECT_THAT(elements(got[0]), ElementsAre(total)) << mode;
    EXPECT_THAT(elements(got[1]), ElementsAre(std::ranges::max(values))) << mode;
  }
}

void expect_near(const Tensor& got, const std::vector<double>& expected, double tolerance,
                 const std::string& what) {
  const std::vector<double> values = elements<double>(got);
  for (size_t i = 0; i < expected.size(); ++i) {
    if (values[i] == expected[i] || (std::isnan(values[i]) && std::isnan(expected[i]))) continue;
    // A subnormal has few digits.
    EXPECT_LE(std::abs(values[i] - expected[i]), tolerance * std::abs(expected[i]) + 1e-323)
        << what << " at " << i << ": " << values[i] << " for " << expected[i];
    EXPECT_TRUE(std::isfinite(expected[i])) << what << " at " << i;
  }
}

TEST_P(ElementTypes, FunctionsOfDoublesKeepTheirDigits) {
  const std::vector<double> special{0,          -0.0, 1,        -1,        2,     3,    -3,
                                    0.5,        0.1,  7,        1e-310,    709.7, -740, 1e300,
                                    1e9 + 0.25, 15,   INFINITY, -INFINITY, NAN};
  std::vector<double> a;
  std::vector<double> b;
  for (const double first : special) {
    a.insert(a.end(), special.size(), first);
    b.insert(b.end(), special.begin(), special.end());
  }
  Random random{4};
  while (a.size() < 800) {
    a.push_back(random.normal() / 3.0 * std::pow(2.0, random.below(12) - 6));
    b.push_back(random.normal() * 2.1);
  }
  const auto each = [&](auto function) {
    std::vector<double> results(a.size());
    std::ranges::transform(a, b, results.begin(), function);
    return results;
  };
  const Function function = [](TensorSpan in) {
    return Tensors{exp(in[0]),        log(in[0]),
                   tanh(in[0]),       erf(in[0]),
                   pow(in[0], in[1]), remainder(in[0], in[1]),
                   in[0] - in[1],     remainder(cast(in[0], kF32), cast(in[1], kF32))};
  };
  for (const RunMode& mode : modes_on(GetParam())) {
    SCOPED_TRACE(mode.name);
    const Tensors got = mode.run(function, {tensor_of(kF64, a), tensor_of(kF64, b)});
    expect_near(got[0], each([](double x, double) { return std::exp(x); }), 1e-15, "exp");
    expect_near(got[1], each([](double x, double) { return std::log(x); }), 1e-15, "log");
    expect_near(got[2], each([](double x, double) { return std::tanh(x); }), 1e-15, "tanh");
    expect_near(got[3], each([](double x, double) { return std::erf(x); }), 1e-14, "erf");
    expect_near(got[4], each([](double x, double y) { return std::pow(x, y); }), 1e-14, "pow");
    expect_near(got[5], each([](double x, double y) { return std::fmod(x, y); }), 0, "fmod");
    expect_near(got[6], each(std::minus()), 0, "sub");
    expect_near(got[7], each([](float x, float y) { return std::fmod(x, y); }), 0, "fmod in f32");
  }
}

TEST_P(ElementTypes, WholePowersOfFloatsAreExact) {
  for (const RunMode& mode : modes_on(GetParam())) {
    const Tensors got = mode.run([](TensorSpan in) { return Tensors{pow(in[0], in[1])}; },
                                 {tensor({4}, {2, 10, -3, 4}), tensor({4}, {15, 2, 13, 1.5F})});
    EXPECT_THAT(got[0].values(), ElementsAre(32768, 100, -1594323, 8)) << mode;
  }
}

TEST_P(ElementTypes, DoublesHaveGradients) {
  const Function function = [](TensorSpan in) {
    const Tensors sources{trainable(in[0]), trainable(in[1])};
    return grad(sum(matmul(gather(sources[0], in[2], 0), sources[1])), sources);
  };
  constexpr double kTiny = 0x1p-40;
  const Tensors inputs{tensor_of(kF64, std::vector{1 + kTiny, 2.0}, {2, 1}),
                       tensor_of(kF64, std::vector{1.0, kTiny}, {1, 2}),
                       integers(kI32, {0, -2, 1})};
  for (const RunMode& mode : modes_on(GetParam())) {
    const Tensors got = mode.run(function, inputs);
    EXPECT_THAT(elements<double>(got[0]), ElementsAre(2 + 2 * kTiny, 1 + kTiny)) << mode;
    EXPECT_THAT(elements<double>(got[1]), testing::Each(4 + 2 * kTiny)) << mode;
  }
}

TEST_P(ElementTypes, TheFaultFlagKeepsTheFirstCheckThatFails) {
  for (const RunMode& mode : modes_on(GetParam())) {
    SCOPED_TRACE(mode.name);
    FaultFlag flag(mode.device);
    const Function function = [&](TensorSpan in) {
      flag.require_within(in[0], -3, 2, {"first has ", "."});
      flag.require_within(in[1], 0, 0, {"second", ""});
      return Tensors{in[0] + in[0]};
    };
    mode.run(function, {integers(kI64, {-3, 2}), integers(kI32, {0})});
    flag.throw_if_raised();
    mode.run(function, {integers(kI64, {1, INT64_MIN}), integers(kI32, {1})});
    mode.run(function, {integers(kI64, {3, 0}), integers(kI32, {0})});
    EXPECT_THAT(
        [&] { flag.throw_if_raised(); },
        testing::ThrowsMessage<InputError>(testing::StrEq("first has -9223372036854775808.")));
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, ElementTypes, testing::Bool(),
                         [](const auto& info) { return info.param ? "Gpu" : "Cpu"; });

TEST(ElementTypeRules, IntegersNeverMeetFloatsInArithmetic) {
  const Tensor x = integers(kI64, {16777217});
  EXPECT_THROW(x + 1, InputError);
  EXPECT_THROW(x + integers(kI32, {1}), InputError);
  EXPECT_THROW(exp(x), InputError);
  EXPECT_THROW(mean(x), InputError);
  EXPECT_THAT(greater(x, tensor({1}, {16777216})).values(), ElementsAre(1));
}

}  // namespace
}  // namespace tandem
