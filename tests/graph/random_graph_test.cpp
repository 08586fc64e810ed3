// Seeded random programs, with state and gradients, must give the same results in every mode.
#include "ops/core/updates.h"
#include "runtime/random.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

// Exact programs must agree bit for bit. Smooth ones have ops whose last bits may differ, and so
// none of the steps that would turn such a bit into a large change.
enum class Family : uint8_t { kExact, kSmooth };

class RandomProgram {
 public:
  RandomProgram(Family family, uint64_t seed, const std::optional<Shape>& shape = {})
      : family_(family), seed_(seed) {
    Random random{seed};
    const int64_t channels = shape ? (*shape)[1] : std::array{1, 3, 16, 20, 33}[random.below(5)];
    shape_ = shape.value_or(
        Shape{1 + random.below(3), channels, 2 + random.below(4), 1 + random.below(5)});
    const std::vector<Shape> shapes{shape_,      {channels, 1, 1},     {},
                                    {shape_[3]}, {shape_[0], 1, 1, 1}, shape_};
    for (const Shape& own : shapes) {
      const TensorType type = random.below(4) == 0 ? f32(own) : nhwc(own);
      state_.push_back(random_uniform(type, random.bits(), -1, 1).require_grad());
    }
    state_.push_back(random_normal(nhwc({channels, channels, 1, 1}), seed, 0.3F).require_grad());
  }

  // The outputs of two calls, then the state that they leave.
  Tensors run(const CompileOptions& options) && {
    const Compiled step([this](TensorSpan in) { return this->step(in[0]); }, options);
    Tensors all;
    for (const uint64_t call : {1, 2}) {
      std::ranges::move(step({random_uniform(nhwc(shape_), call, -1, 1)}), std::back_inserter(all));
    }
    all.insert(all.end(), state_.begin(), state_.end());
    return all;
  }

  // The outputs of two forward calls, the gradients from their backward calls, and then the state.
  Tensors run_in_halves(const CompileOptions& options) && {
    const Compiled function(
        [this](TensorSpan in) {
          compute_values(in[0]);
          return Tensors{pick() + in[0], pick(), pick()};
        },
        options);
    Tensors all;
    std::vector<ForwardResult> calls;
    for (const uint64_t call : {1, 2}) {
      Tensors sources = state_;
      sources.push_back(random_uniform(nhwc(shape_), call, -1, 1));
      calls.push_back(function.forward({sources.back()}, sources));
    }
    for (auto& [outputs, backward] : calls) {
      std::ranges::copy(outputs, std::back_inserter(all));
      std::ranges::copy_if(backward(outputs), std::back_inserter(all), &Tensor::defined);
    }
    all.insert(all.end(), state_.begin(), state_.end());
    return all;
  }

 private:
  void compute_values(const Tensor& input) {
    random_ = Random{seed_, 1};
    values_.assign(state_.begin(), state_.end() - 1);
    values_.push_back(input);
    for (int64_t i = 0, count = 5 + random_.below(40); i < count; ++i) values_.push_back(next());
  }

  Tensors step(const Tensor& input) {
    compute_values(input);
    Tensor loss = mean(state_[0]);
    for (int i = 0; i < 3; ++i) loss = loss + mean(pick());
    Tensors outputs{loss, pick(), pick()};
    const Tensors gradients = grad(loss, state_);
    const Tensor rate = full({}, 0.125F);
    Tensor no_velocity;
    for (size_t i = 0; i < state_.size(); ++i) {
      if (!gradients[i].defined()) continue;
      if (random_.below(3) == 0) outputs.push_back(gradients[i]);
      sgd_update(state_[i], no_velocity, gradients[i], rate, 0, 0.5F);
    }
    if (random_.below(3) == 0) {
      const Tensor first = state_[0].detach();
      state_[0].assign(state_[5]);
      state_[5].assign(first);
    }
    return outputs;
  }

  // Recent values are likelier, so that chains form. All broadcast to the input's shape.
  Tensor pick() {
    const int64_t count = std::ssize(values_);
    return values_[count - 1 - random_.below(random_.below(2) == 0 ? count : 3)];
  }
  Tensor pick_image() { return broadcast_to(pick(), shape_); }

  std::vector<int> pick_axes(const Tensor& x) {
    std::vector<int> axes;
    for (int axis = 0; axis < x.type().rank(); ++axis) {
      if (random_.below(2) == 0) axes.push_back(axis);
    }
    return axes;
  }

  Tensor next() {
    Tensor a = pick();
    const Tensor b = pick();
    switch (random_.below(16)) {
      case 0:
        return a + b;
      case 1:
        return (a - b) * 0.5F;
      case 2:
        return a * b / (b * b + 1);
      case 3:
        return -a * 1;
      case 4:
        return mean(a, pick_axes(a), KeepDims::kYes);
      case 5:
        return sum(a, pick_axes(a), KeepDims::kYes) * 0.0625F;
      case 6:
        return to_layout(a, random_.below(2) == 0 ? Layout::kRowMajor : Layout::kChannelsLast);
      case 7:
        return reshape(reshape(a, {-1}) * 0.75F, a.shape());
      case 8:
        return conv2d(cast(pick_image(), DType::kF32), state_.back());
      case 9:
        return avg_pool2d(pick_image(), {{3, 3}, {1, 1}, {1, 1, 1, 1}});
      case 10:
        state_[1].assign(state_[1] * 0.5F + mean(a));
        return a;
      default:
        return family_ == Family::kExact ? next_exact(a, b) : next_smooth(a);
    }
  }

  Tensor next_exact(const Tensor& a, const Tensor& b) {
    switch (random_.below(7)) {
      case 0:
        return relu(a);
      case 1:
        return maximum(a, b);
      case 2:
        return where(greater(a, b), a, pick());
      case 3:
        return cast(a, random_.below(2) == 0 ? DType::kBF16 : DType::kF32);
      case 4:
        return max(a, pick_axes(a), KeepDims::kYes);
      case 5:
        return sqrt(a * a + 1);
      default:
        return max_pool2d(pick_image(), {{2, 2}, {1, 1}, {0, 0, 1, 1}});
    }
  }

  Tensor next_smooth(const Tensor& a) {
    const Tensor channels = reshape(state_[1], {-1});
    switch (random_.below(5)) {
      case 0:
        return tanh(a);
      case 1:
        return exp(-(a * a));
      case 2:
        return log(a * a + 1);
      case 3:
        return batch_norm_training(pick_image(), channels, channels, 0.1F).output;
      default:
        return batch_norm_inference(conv2d(pick_image(), state_.back()), channels, channels,
                                    channels, channels * channels + 1);
    }
  }

  Family family_;
  uint64_t seed_;
  Random random_{0};
  Shape shape_;
  Tensors state_;
  Tensors values_;
};

void check_seeds(Family family, double tolerance) {
  for (uint64_t seed = 0; seed < random_case_count(40); ++seed) {
    const Tensors expected = RandomProgram(family, seed).run({.eager = true});
    for (const int level : {0, 1, 2, 3}) {
      ASSERT_TRUE(
          all_close(RandomProgram(family, seed).run({.opt_level = level}), expected, tolerance, 1))
          << "seed " << seed << ", level " << level;
    }
  }
}

TEST(RandomGraphs, KeepTheirBitsUnderRecomputeAndSwap) {
  for (uint64_t seed = 0; seed < random_case_count(40); ++seed) {
    const Tensors expected = RandomProgram(Family::kExact, seed).run({.eager = true});
    const MemoryOptions memory{
        .recompute = seed % 3 != 0, .swap = seed % 3 != 1, .swap_dir = "/var/tmp"};
    for (const int level : {0, 2, 3}) {
      ASSERT_TRUE(
          all_close(RandomProgram(Family::kExact, seed).run({.opt_level = level, .memory = memory}),
                    expected, 0))
          << "seed " << seed << ", level " << level;
    }
  }
}

// The outputs of the second call depend on the first one's gradients, and the first call's forward
// outputs on nothing that is quantised.
TEST(RandomGraphs, StayCloseUnderQuantisationAndExactInTheForwardPass) {
  for (uint64_t seed = 0; seed < random_case_count(40); ++seed) {
    for (const int level : {2, 3}) {
      const auto run = [&](const MemoryOptions& memory) {
        return RandomProgram(Family::kSmooth, seed, Shape{4, 16, 3, 5})
            .run({.opt_level = level, .memory = memory});
      };
      const Tensors expected = run({.quantize = true, .budget = int64_t{1} << 40});
      const Tensors actual = run({.recompute = seed % 4 == 0, .quantize = true, .mean_bits = 8});
      ASSERT_TRUE(all_close({actual.begin(), actual.begin() + 3},
                            {expected.begin(), expected.begin() + 3}, 0))
          << "seed " << seed;
      ASSERT_TRUE(all_close(actual, expected, 0.02, 1)) << "seed " << seed << ", level " << level;
    }
  }
}

TEST(RandomGraphs, ExactOnesAgreeBitForBit) { check_seeds(Family::kExact, 0); }

TEST(RandomGraphs, KeepTheirBitsAsAForwardAndABackwardCall) {
  for (uint64_t seed = 0; seed < random_case_count(40); ++seed) {
    const Tensors expected = RandomProgram(Family::kExact, seed).run_in_halves({.eager = true});
    const MemoryOptions memory{
        .recompute = (seed & 1) != 0, .swap = (seed & 2) != 0, .swap_dir = "/var/tmp"};
    for (const int level : {0, 2, 3}) {
      ASSERT_TRUE(all_close(
          RandomProgram(Family::kExact, seed).run_in_halves({.opt_level = level, .memory = memory}),
          expected, 0))
          << "seed " << seed << ", level " << level;
    }
  }
}

TEST(RandomGraphs, SmoothOnesAgreeToRounding) { check_seeds(Family::kSmooth, 2e-5); }

}  // namespace
}  // namespace tandem
