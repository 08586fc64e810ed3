// Tensors in the caller's memory, as inputs, weights and outputs.
#include "tandem/borrow.h"

#include <dlpack/dlpack.h>

#include <deque>
#include <numeric>

#include "runtime/buffer.h"
#include "runtime/random.h"
#include "runtime/types.h"
#include "tandem/optimizer.h"
#include "tandem/session.h"
#include "tests/support/errors.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

using testing::ElementsAre;

// Some axes are swapped, stepped over or reversed.
struct RandomView {
  explicit RandomView(uint64_t seed) {
    Random random{seed};
    for (int64_t rank = random.below(5); rank > 0; --rank) shape.push_back(1 + random.below(5));
    std::vector<size_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[random.below(i + 1)]);
    strides.resize(shape.size());
    first = random.below(3);
    int64_t extent = 1;
    for (const size_t axis : order) {
      strides[axis] = extent * (random.below(3) == 0 ? 2 : 1);
      extent = strides[axis] * shape[axis];
      if (random.below(6) == 0)
        first += (shape[axis] - 1) * std::exchange(strides[axis], -strides[axis]);
    }
    memory.resize(extent + 2);
    std::iota(memory.begin(), memory.end(), 0);
  }

  // In `memory`, in row-major order.
  std::vector<int64_t> places() const {
    std::vector<int64_t> all{first};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      for (const int64_t start : std::exchange(all, {})) {
        for (int64_t i = 0; i < shape[axis]; ++i) all.push_back(start + i * strides[axis]);
      }
    }
    return all;
  }

  Shape shape;
  Shape strides;
  int64_t first = 0;
  std::vector<float> memory;
};

void check_random_views(const RunMode& mode, uint64_t cases) {
  for (uint64_t seed = 0; seed < cases; ++seed) {
    const RandomView view(seed);
    const int64_t bytes = std::ssize(view.memory) * int64_t{sizeof(float)};
    const Buffer memory(mode.device, bytes);
    Stream& stream = mode.device.backend().stream();
    Tensor window = borrow(f32(view.shape), memory.data() + view.first * sizeof(float),
                           {.device = mode.device, .strides = view.strides});
    // It must see what is written after it was made.
    stream.upload(memory.data(), view.memory.data(), bytes);
    const std::vector<int64_t> places = view.places();
    ASSERT_THAT(window.values(), testing::ElementsAreArray(places)) << mode << " seed " << seed;

    const Compiled step(
        [&](TensorSpan in) {
          window.assign(window * 2 + 1);
          return Tensors{in[0] + window};
        },
        mode.options);
    step({window}, {window});
    std::vector<float> expected = view.memory;
    for (const int64_t place : places) expected[place] = 3 * expected[place] + 1;
    std::vector<float> written(expected.size());
    stream.download(written.data(), memory.data(), bytes);
    ASSERT_EQ(written, expected) << mode << " seed " << seed;
  }
}

TEST(Borrow, ReadsAndWritesJustItsElementsUnderAnyStrides) {
  for (const RunMode& mode : {reference_mode(), eager_mode(), level_mode(2), level_mode(3)})
    check_random_views(mode, random_case_count(30));
}

TEST(BorrowOnGpu, ReadsAndWritesJustItsElementsUnderAnyStrides) {
  SKIP_WITHOUT_GPU();
  for (const RunMode& mode : gpu_modes()) check_random_views(mode, 6);
}

TEST(Borrow, UsesDenseMemoryWhereItLies) {
  const Session session;
  const InSession entered(session);
  std::vector<float> memory(24);
  const Tensor planes = borrow(f32({1, 2, 3, 4}), memory.data());
  const Tensor pixels = borrow(f32({1, 2, 3, 4}), memory.data(), {.strides = {99, 1, 8, 2}});
  EXPECT_EQ(pixels.type(), nhwc({1, 2, 3, 4}));
  memory[1] = 5;
  EXPECT_EQ(planes.values()[1], 5);
  EXPECT_EQ(pixels.detach().values()[12], 5);
  EXPECT_EQ(session.memory().peak, 0);
}

// Each has exactly its own bytes, at an address that suits no vector.
TEST(Borrow, TrainsTheCallersWeightsInEveryMode) {
  for (const RunMode& mode : cpu_modes()) {
    const auto train = [&](bool borrows) {
      std::deque<std::vector<float>> blocks;
      const auto make = [&](const TensorType& type) {
        Tensor own = random_normal(type, blocks.size(), 0.3F);
        float* data = blocks.emplace_back(type.elements() + 1).data() + 1;
        own.to_memory(data);
        return borrows ? borrow(type, data) : own;
      };
      const NamedTensors weights{{"first", make(nhwc({19, 5, 3, 3})).require_grad()},
                                 {"second", make(nhwc({32, 19, 1, 1})).require_grad()},
                                 {"scale", make(f32({19})).require_grad()},
                                 {"head", make(f32({3, 32})).require_grad()}};
      Sgd sgd(weights, {.learning_rate = 0.1F, .momentum = 0.9F});
      const Compiled step(
          [&](TensorSpan in) {
            Tensor x = conv2d(in[0], weights[0].tensor, {}, {.padding = {1, 1, 1, 1}});
            x = relu(batch_norm_training(x, weights[2].tensor, weights[2].tensor).output);
            x = mean(max_pool2d(conv2d(x, weights[1].tensor)), {2, 3});
            sgd.step(cross_entropy(linear(x, weights[3].tensor), in[1]));
            return Tensors{x};
          },
          mode.options);
      const Tensors batch{make(nhwc({2, 5, 7, 9})), labels({0, 2})};
      const Tensor features = make(f32({2, 32}));
      for (int i = 0; i < 3; ++i) step(batch, {features});
      Tensors results;
      for (const auto& [name, weight] : weights) {
        results.push_back(borrows ? Tensor::from_memory(weight.type(), &blocks[results.size()][1])
                                  : weight);
      }
      results.push_back(borrows ? Tensor::from_memory(features.type(), &blocks.back()[1])
                                : features);
      return results;
    };
    const Tensors expected = train(false);
    EXPECT_TRUE(all_close(train(true), expected, 0)) << mode;
  }
}

TEST(Borrow, InferenceFollowsWeightsThatTheCallerChanges) {
  std::vector<float> filter(size_t{16} * 16, 1);
  const Tensor weight = borrow(f32({16, 16, 1, 1}), filter.data());
  // Its convolution packs weights that it takes to be steady.
  const Compiled infer([&](TensorSpan in) { return Tensors{relu(conv2d(in[0], weight))}; },
                       {.opt_level = 3, .fast_run = true});
  const Tensor ones = full(nhwc({2, 16, 8, 8}), 1);
  EXPECT_EQ(infer({ones})[0].values()[0], 16);
  std::ranges::fill(filter, 2);
  EXPECT_EQ(infer({ones})[0].values()[0], 32);
}

TEST(Borrow, OnlyTheBorrowerWritesToTheCallersMemory) {
  for (const RunMode& mode : {eager_mode(), level_mode(2)}) {
    float memory = 1;
    Tensor window = borrow(f32({}), &memory);
    Tensor snapshot = window.detach();
    Tensor copy = tensor({}, {0});
    copy.assign(window);
    const auto double_it = [&](Tensor& target) {
      Compiled([&](TensorSpan) { return target.assign(target * 2), Tensors(); }, mode.options)({});
    };
    Tensor other = window.detach();
    double_it(other);
    EXPECT_THAT((std::array{memory, other.item()}), ElementsAre(1, 2)) << mode;
    const Tensor same =
        Compiled([](TensorSpan in) { return Tensors{in[0]}; }, mode.options)({window})[0];
    double_it(window);
    EXPECT_THAT((std::array{memory, snapshot.item(), copy.item(), same.item()}),
                ElementsAre(2, 1, 1, 1))
        << mode;
  }
}

TEST(Borrow, RefusesWhatItCannotDo) {
  std::array<float, 4> memory{};
  EXPECT_THAT([] { borrow(f32({2}), nullptr); }, FailsWith("not null"));
  EXPECT_THAT([&] { borrow(f32({2}), reinterpret_cast<char*>(memory.data()) + 1); },
              FailsWith("multiple of 4"));
  EXPECT_THAT([&] { borrow(f32({2}), memory.data(), {.strides = {1, 1}}); },
              FailsWith("1 strides"));
  EXPECT_THAT([&] { borrow(f32({2}), memory.data(), {.strides = {INT64_MIN}}); },
              FailsWith("further"));
  for (const BorrowOptions& options : {BorrowOptions{.is_read_only = true}, {.strides = {0}}}) {
    Tensor window = borrow(f32({2}), memory.data(), options);
    EXPECT_THAT([&] { window.assign(tensor({2}, {1, 2})); }, FailsWith("cannot be written"));
  }
  EXPECT_THAT(memory, testing::Each(0));
}

TEST(Outputs, GoStraightToTheCallersMemoryOrElseAreAssigned) {
  const Session session;
  const InSession entered(session);
  std::vector<float> in(1 << 16, 2);
  std::vector<float> out(in.size());
  const TensorType type = f32({std::ssize(in)});
  const Compiled shift([](TensorSpan x) { return Tensors{x[0] - mean(x[0]) + 1}; },
                       {.opt_level = 3});
  shift({borrow(type, in.data())}, {borrow(type, out.data())});
  EXPECT_THAT(out, testing::Each(1));
  EXPECT_LT(session.memory().peak, type.bytes());
  // Another window on the input, and another element type.
  shift({borrow(type, in.data())}, {borrow(type, in.data())});
  EXPECT_THAT(in, testing::Each(1));
  std::vector<double> wide(in.size());
  shift({borrow(type, in.data())}, {borrow(type.with(DType::kF64), wide.data())});
  EXPECT_THAT(wide, testing::Each(1));
  const Tensor x = borrow(type, in.data());
  EXPECT_THAT([&] { shift({x}, {x, x}); }, FailsWith("1 outputs, not 2"));
}

TEST(Donation, LetsAnOutputTakeAnInputsMemory) {
  const TensorType type = f32({1 << 16});
  const Function next = [](TensorSpan in) { return Tensors{in[0] * 2 + 1}; };
  EXPECT_EQ(Compiled(next, {.opt_level = 3}).plan({type}).peak_bytes, 2 * type.bytes());
  const Session session;
  const InSession entered(session);
  const Compiled step(next, {.opt_level = 3, .donated = {0}});
  EXPECT_EQ(step.plan({type}).peak_bytes, type.bytes());
  Tensor state = full(type, 0);
  for (int i = 0; i < 3; ++i) state = step({state})[0];
  EXPECT_THAT(state.values(), testing::Each(7));
  EXPECT_LT(session.memory().peak, type.bytes() * 3 / 2);
}

TEST(Donation, UsesUpTheTensorAndNothingThatSharesItsValues) {
  for (RunMode mode : cpu_modes()) {
    mode.options.donated = {0};
    const Compiled step([](TensorSpan in) { return Tensors{in[0] + 1, in[0] * in[0]}; },
                        mode.options);
    const Tensor x = tensor({2}, {2, 3});
    const Tensor kept = x.detach();
    for (const Tensor& input : {x, tensor({2}, {2, 3})})
      EXPECT_TRUE(all_close(step({input}), {tensor({2}, {3, 4}), tensor({2}, {4, 9})}, 0)) << mode;
    EXPECT_THAT(kept.values(), ElementsAre(2, 3)) << mode;
    EXPECT_THAT([&] { x.values(); }, FailsWith("was donated"));
    EXPECT_THAT([&] { step({}); }, FailsWith("input 0 is donated"));
  }
}

TEST(Dlpack, CarriesEveryElementTypeThereAndBack) {
  for (int number = 0; number < kDTypeCount; ++number) {
    Tensor sent = Tensor::from_values(nhwc({1, 2, 2, 1}, static_cast<DType>(number)),
                                      std::vector<float>{0, 1, 1, 0});
    const Tensor received = from_dlpack(to_dlpack(sent));
    EXPECT_EQ(received.type(), sent.type());
    sent.assign(full(sent.type(), 0));
    EXPECT_THAT(received.values(), ElementsAre(0, 1, 1, 0));
  }
}

TEST(Dlpack, CallsTheDeleterOnceAfterTheLastUseOrOnRefusal) {
  std::array<float, 3> memory{1, 2, 3};
  int64_t size = 2;
  int deletions = 0;
  DLManagedTensorVersioned managed{
      .version = {1, 0},
      .manager_ctx = &deletions,
      .deleter = [](DLManagedTensorVersioned* self) { ++*static_cast<int*>(self->manager_ctx); },
      .dl_tensor = {
          memory.data(), {kDLCPU, 0}, 1, {kDLFloat, 32, 1}, &size, nullptr, sizeof(float)}};
  Tensor view = reshape(from_dlpack(&managed), {1, 2});
  EXPECT_THAT(view.values(), ElementsAre(2, 3));
  EXPECT_EQ(deletions, 0);
  view = {};
  EXPECT_EQ(deletions, 1);
  managed.dl_tensor.dtype.code = kDLComplex;
  EXPECT_THAT([&] { from_dlpack(&managed); }, FailsWith("no element type"));
  managed.version.major = 2;
  EXPECT_THAT([&] { from_dlpack(&managed); }, FailsWith("version 2"));
  EXPECT_EQ(deletions, 3);
}

}  // namespace
}  // namespace tandem
