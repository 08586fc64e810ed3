#include "ops/core/gradient_buckets.h"
#include "runtime/scoped_value.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

// As if the other rank's gradients were all zero. Until it is waited for, a bucket holds NaNs.
class HalvingCommunicator final : public Communicator, public Observer {
 public:
  std::string_view library() const override { return "test"; }
  void start_average(Stream&, int slot, float* data, int64_t count) override {
    under_way_[slot] = {data, {data, data + count}};
    std::fill_n(data, count, std::nanf(""));
    events += 'S';
  }
  void finish_average(Stream&, int slot) override {
    const auto [data, values] = under_way_.extract(slot).mapped();
    EXPECT_TRUE(
        std::all_of(data, data + values.size(), [](float value) { return std::isnan(value); }));
    std::ranges::transform(values, data, [](float value) { return value / 2; });
    events += 'W';
  }
  double finish_step() override { return 0; }
  void sum(std::span<double>) override {}
  void broadcast_from_rank_0(std::span<std::byte>) override {}
  void abort() override {}
  void launched(const Launch& launch) override {
    if (launch.op == "matmul" && launch.origin.phase == Phase::kBackward && !events.ends_with('m'))
      events += 'm';
  }

  std::string events;

 private:
  std::map<int, std::pair<float*, std::vector<float>>> under_way_;
};

class Collectives : public testing::TestWithParam<RunMode> {};

TEST_P(Collectives, BucketsStartInsideTheBackwardPassAndGiveTheMean) {
  // Two of them fill a bucket. The first is used twice, so it is the last to be ready.
  Tensors weights;
  for (int i = 0; i < 5; ++i)
    weights.push_back(trainable(random_normal(f32({1024, 1024}), i, 0.03F)));
  const Function function = [&](TensorSpan in) {
    Tensor x = in[0];
    for (const Tensor& weight : weights) x = tanh(matmul(x, weight));
    return grad(sum(matmul(x, weights[0])), weights);
  };
  const Tensors inputs{random_normal(f32({2, 1024}), 9, 1)};
  Tensors halves = GetParam().run(function, inputs);
  for (Tensor& gradient : halves) gradient = gradient * 0.5F;

  const auto communicator = std::make_shared<HalvingCommunicator>();
  const ScopedValue averaging(gradient_communicator(), communicator);
  const ScopedValue observing(current_observer(), communicator.get());
  EXPECT_TRUE(all_close(GetParam().run(function, inputs), halves, 0));
  EXPECT_EQ(communicator->events, "mSmSmSWWW");
}

INSTANTIATE_TEST_SUITE_P(Modes, Collectives,
                         testing::Values(eager_mode(), level_mode(0), level_mode(2), level_mode(3)),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
