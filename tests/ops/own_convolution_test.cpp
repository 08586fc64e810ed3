// Tandem's own kernels, on sizes that the reference would be too slow for. oneDNN is the oracle
// here, and backend_test.cpp holds both against the reference.
#include <gmock/gmock.h>
#include <hwy/targets.h>

#include <cmath>
#include <numeric>
#include <queue>
#include <set>

#include "ops/core/tensor_impl.h"
#include "ops/cpu/conv/algorithms.h"
#include "ops/cpu/conv/tiles.h"
#include "ops/defs/matmul.h"
#include "ops/kernels/table.h"
#include "runtime/random.h"
#include "tests/ops/instruction_set_test.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

std::vector<Problem> all_directions(const TensorType& x, const TensorType& weight,
                                    const ConvOptions& options, bool has_bias = false) {
  Types inputs{x, weight};
  if (has_bias) inputs.push_back({x.dtype(), {weight.dim(0)}});
  const TensorType y = Conv{options}.infer(inputs)[0];
  return {{Conv{options}, inputs, {y}},
          {ConvGradInput{options, x}, {y, weight}, {x}},
          {ConvGradWeight{options, weight}, {y, x}, {weight}}};
}

conv::Job job_of(const Problem& problem, int threads = 1) {
  return {Contraction::around(problem.op, problem.inputs), threads};
}

Tensor run(Kernel& kernel, int64_t workspace_bytes, const Problem& problem, const Tensors& inputs) {
  constexpr int64_t kGuard = 1024;
  std::vector<const void*> pointers;
  for (const Tensor& input : inputs) pointers.push_back(buffer_of(input)->data());
  Tensor output = full(problem.outputs[0], NAN);
  void* const result = buffer_of(output)->data();
  const Buffer workspace(Device(), workspace_bytes + kGuard);
  std::fill_n(workspace.data(), workspace.bytes(), std::byte{0xff});
  kernel.run({pointers, {&result, 1}, workspace.data(), Device().backend().stream()});
  EXPECT_EQ(std::count(workspace.data() + workspace_bytes, workspace.data() + workspace.bytes(),
                       std::byte{0xff}),
            kGuard);
  return output;
}

// Returns the names of the algorithms that it checked.
std::set<std::string> check(const Problem& problem, int threads) {
  Tensors inputs;
  for (const TensorType& type : problem.inputs) {
    inputs.push_back(random_uniform(type, inputs.size(), -1, 1));
  }
  Tensor expected;
  KernelTable::global().list(problem, [&](const Candidate& first) {
    EXPECT_FALSE(KernelTable::global().fuses(first.name)) << first.name;
    expected = run(*first.make(), first.workspace_bytes, problem, inputs);
    return false;
  });
  std::set<std::string> names;
  for (const conv::Algorithm& algorithm : conv::algorithms_for(job_of(problem, threads))) {
    const std::unique_ptr<Kernel> kernel = algorithm.make();
    const Tensor actual = run(*kernel, algorithm.workspace_bytes, problem, inputs);
    const std::string what =
        fmt::format("{} {} threads {}", problem.text(), threads, algorithm.name);
    EXPECT_TRUE(all_close({actual}, {expected}, actual.dtype() == DType::kF32 ? 1e-5 : 1e-2))
        << what;
    EXPECT_TRUE(all_close({run(*kernel, algorithm.workspace_bytes, problem, inputs)}, {actual}, 0))
        << what;
    names.insert(algorithm.name);
  }
  return names;
}

using OwnConvolutions = InstructionSetTest;

TEST_P(OwnConvolutions, MatchOneDnnForAnyGeometryAndThreads) {
  std::set<std::string> names;
  for (uint64_t seed = 0; seed < random_case_count(40); ++seed) {
    Random random{seed};
    const auto pick = [&](std::vector<int64_t> choices) {
      return choices[random.below(std::ssize(choices))];
    };
    const bool is_3x3 = seed % 2 == 0;
    ConvOptions options;
    Shape x{1 + random.below(4), pick({1, 3, 16, 24, 32, 48, 64, 70, 130, 300})};
    Shape weight{pick({1, 5, 16, 32, 40, 64, 100, 200}), x[1]};
    const int64_t stride = pick({1, 1, 2});
    for (const int side : {0, 1}) {
      weight.push_back(is_3x3 ? 3 : pick({1, 1, 1, 2, 3, 5, 7}));
      options.stride.at(side) = is_3x3 ? stride : pick({1, 1, 2, 3, 4});
      options.dilation.at(side) = is_3x3 ? 1 : pick({1, 1, 2});
      options.padding.at(side) = random.below(weight.back());
      options.padding.at(2 + side) = random.below(weight.back());
      x.push_back((weight.back() - 1) * options.dilation.at(side) + 1 + random.below(20));
    }
    const DType dtype = seed % 5 < (simd::multiplies_pairs() ? 3 : 1) ? DType::kBF16 : DType::kF32;
    for (const Problem& problem :
         all_directions(nhwc(x, dtype), nhwc(weight, dtype), options, seed % 3 == 0)) {
      names.merge(check(problem, static_cast<int>(pick({1, 2, 3, 16, 64}))));
    }
  }
  names.erase("winograd:2x2:bf16");
  EXPECT_THAT(names,
              testing::ElementsAre("direct", "winograd:2x2", "winograd:4x4", "winograd:8x8"));
}

TEST_P(OwnConvolutions, RoundWinogradsSmallTilesToBF16OnlyForInference) {
  for (const auto& [channels, filters] : {std::pair{64, 24}, {192, 64}, {128, 330}}) {
    Problem problem = all_directions(nhwc({2, channels, 13, 7}, DType::kBF16),
                                     nhwc({filters, channels, 3, 3}, DType::kBF16),
                                     {.padding = {1, 1, 1, 1}}, /*has_bias=*/true)[0];
    EXPECT_EQ(check(problem, 2).contains("winograd:2x2:bf16"), simd::multiplies_pairs());
    for (const bool is_steady : {false, true}) {
      problem.has_steady_weight = is_steady;
      EXPECT_EQ(KernelTable::global().find(problem, "winograd:2x2:bf16").has_value(),
                is_steady && simd::multiplies_pairs());
    }
  }
}

TEST_P(OwnConvolutions, MatchOneDnnWithAnF32BiasInBF16) {
  for (const auto& [filters, groups] : {std::pair{21, 1}, {64, 1}, {64, 4}, {64, 64}}) {
    const Conv op{{.groups = groups}, /*has_f32_bias=*/true};
    const Types inputs{nhwc({2, 64, 9, 8}, DType::kBF16),
                       nhwc({filters, 64 / groups, 3, 3}, DType::kBF16), f32({filters})};
    EXPECT_THAT(check({op, inputs, op.infer(inputs)}, 2), testing::Not(testing::IsEmpty()));
  }
}

TEST_P(OwnConvolutions, MatchOneDnnOverManyBlocksAndChunks) {
  const ConvOptions padded{.padding = {1, 1, 1, 1}};
  const ConvOptions strided{.stride = {2, 2}, .padding = {1, 1, 1, 1}};
  for (const auto& [x, weight, options] : std::vector<std::tuple<Shape, Shape, ConvOptions>>{
           {{9, 16, 32, 32}, {16, 16, 3, 3}, padded},
           {{1, 20, 6, 700}, {70, 20, 3, 3}, padded},
           {{6, 320, 14, 14}, {576, 320, 3, 3}, padded},
           {{5, 64, 56, 56}, {128, 64, 3, 3}, strided},
           {{3, 600, 19, 19}, {1100, 600, 1, 1}, {}}}) {
    for (const Problem& problem : all_directions(nhwc(x), nhwc(weight), options)) {
      EXPECT_THAT(check(problem, 2), testing::Contains("direct"));
    }
  }
}

// These read their source where it lies. The deepest takes several passes.
TEST_P(OwnConvolutions, MatchOneDnnWhenThinAndOneByOne) {
  for (const auto& [from, to] : {std::pair{3, 70}, {24, 144}, {32, 32}, {300, 17}}) {
    for (const Problem& problem : all_directions(nhwc({2, from, 19, 23}, DType::kF32),
                                                 nhwc({to, from, 1, 1}, DType::kF32), {}, true)) {
      EXPECT_THAT(check(problem, 3), testing::Contains("direct"));
    }
  }
}

void check_linear_layer(DType dtype, int64_t rows, int64_t from, int64_t to, int threads) {
  const TensorType x(dtype, {rows, from}), weight(dtype, {to, from}), y(dtype, {rows, to});
  for (const Problem& problem :
       {Problem{MatMul{.transpose_b = true}, {x, weight}, {y}}, Problem{MatMul{}, {y, weight}, {x}},
        Problem{MatMul{.transpose_a = true}, {y, x}, {weight}}}) {
    EXPECT_THAT(check(problem, threads), testing::ElementsAre("direct"));
  }
}

TEST_P(OwnConvolutions, MatchOneDnnOnMatrixProducts) {
  for (uint64_t seed = 0; seed < random_case_count(12); ++seed) {
    Random random{seed};
    const int64_t rows = 8 + random.below(300);
    const int64_t from = 1 + random.below(seed % 3 == 0 ? 1200 : 130);
    const int64_t to = 1 + random.below(seed % 3 == 1 ? 1200 : 130);
    check_linear_layer(seed % 2 == 0 ? DType::kBF16 : DType::kF32, rows, from, to,
                       1 + static_cast<int>(random.below(3)));
  }
}

TEST_P(OwnConvolutions, MatchOneDnnOnALayerAsWideAsAVocabulary) {
  check_linear_layer(DType::kF32, 13, 5, 262'208, 2);
  check_linear_layer(DType::kF32, 9, 66, 50'257, 2);
}

TEST_P(OwnConvolutions, MatchOneDnnWhenDepthwise) {
  for (uint64_t seed = 0; seed < random_case_count(60); ++seed) {
    Random random{seed};
    const auto pick = [&](std::vector<int64_t> choices) {
      return choices[random.below(std::ssize(choices))];
    };
    Shape x{1 + random.below(4), pick({2, 7, 16, 24, 48, 64, 70, 96, 144, 300})};
    Shape weight{x[1], 1};
    ConvOptions options{.groups = x[1]};
    for (const int side : {0, 1}) {
      weight.push_back(pick({1, 2, 3, 3, 5, 7}));
      options.stride.at(side) = pick({1, 1, 2, 2, 3, 4});
      options.dilation.at(side) = pick({1, 1, 2});
      // Some windows lie wholly in the padding.
      options.padding.at(side) = random.below(weight.back() + 1);
      options.padding.at(2 + side) = random.below(weight.back() + 1);
      x.push_back((weight.back() - 1) * options.dilation.at(side) + 1 +
                  random.below(pick({3, 60})));
    }
    const DType dtype = seed % 5 == 0 ? DType::kBF16 : DType::kF32;
    for (const Problem& problem :
         all_directions(nhwc(x, dtype), nhwc(weight, dtype), options, seed % 3 == 0)) {
      EXPECT_THAT(check(problem, static_cast<int>(pick({1, 2, 3, 16, 64}))),
                  testing::ElementsAre("depthwise"));
    }
  }
}

TEST_P(OwnConvolutions, MatchOneDnnWhenADepthwiseFilterSlides) {
  for (uint64_t seed = 0; seed < random_case_count(60); ++seed) {
    Random random{seed};
    const int64_t channels = std::array{8, 16, 24, 32, 70, 80, 144, 208}.at(random.below(8));
    const int64_t taps = 3 + 2 * static_cast<int64_t>(seed % 3);
    const int64_t stride = taps == 7 ? 1 : 1 + random.below(2);
    ConvOptions options{.stride = {stride, stride}, .groups = channels};
    for (int64_t& padding : options.padding) padding = random.below(taps);
    // Down to images that are smaller than the filter.
    const auto size = [&](int side) {
      const int64_t least = taps - options.padding.at(side) - options.padding.at(2 + side);
      return std::max<int64_t>(least, 1) + random.below(seed % 4 == 0 ? 45 : 10);
    };
    const Shape x{1 + random.below(3), channels, size(0), size(1)};
    const DType dtype = seed % 2 == 0 ? DType::kBF16 : DType::kF32;
    for (const Problem& problem : all_directions(
             nhwc(x, dtype), nhwc({channels, 1, taps, taps}, dtype), options, seed % 5 < 2)) {
      EXPECT_THAT(check(problem, 1 + static_cast<int>(random.below(3))),
                  testing::ElementsAre("depthwise"));
    }
  }
}

TEST_P(OwnConvolutions, MatchOneDnnWhenADepthwiseSourceIsTooLargeForTheCaches) {
  const ConvOptions options{{2, 2}, {1, 1, 1, 1}, {1, 1}, 200};
  const Problem forward =
      all_directions(nhwc({2, 200, 103, 105}), nhwc({200, 1, 3, 3}), options)[0];
  EXPECT_THAT(check(forward, 2), testing::ElementsAre("depthwise"));
}

TEST_P(OwnConvolutions, MatchOneDnnWhenGrouped) {
  for (uint64_t seed = 0; seed < random_case_count(50); ++seed) {
    Random random{seed};
    const auto pick = [&](std::vector<int64_t> choices) {
      return choices[random.below(std::ssize(choices))];
    };
    const int64_t channels = pick({1, 2, 3, 4, 8, 16, 24, 32, 56, 64, 150, 300});
    const int64_t filters = seed % 2 == 0 && channels > 1 ? channels : pick({2, 5, 16, 48, 130});
    ConvOptions options{.groups =
                            std::max(channels, filters) > 32 ? pick({2, 3}) : pick({2, 7, 32})};
    Shape x{1 + random.below(3), options.groups * channels};
    Shape weight{options.groups * filters, channels};
    const bool is_pointwise = seed % 5 == 0;
    for (const int side : {0, 1}) {
      weight.push_back(is_pointwise ? 1 : pick({1, 2, 3, 3}));
      options.stride.at(side) = is_pointwise ? 1 : pick({1, 1, 2});
      options.padding.at(side) = random.below(weight.back());
      options.padding.at(2 + side) = random.below(weight.back());
      x.push_back(weight.back() + random.below(seed % 7 == 0 ? 40 : 9));
    }
    const DType dtype = seed % 3 == 0 ? DType::kBF16 : DType::kF32;
    for (const Problem& problem :
         all_directions(nhwc(x, dtype), nhwc(weight, dtype), options, seed % 4 == 0)) {
      EXPECT_THAT(check(problem, static_cast<int>(pick({1, 2, 3, 16}))),
                  testing::ElementsAre("grouped"));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Ops, OwnConvolutions, testing::Values(HWY_AVX3, HWY_AVX2, kImitatedPairs),
                         set_name);

TEST(WinogradTiles, LeaveOutThePlanesThatOverhang) {
  const auto products = [](int64_t size) {
    const conv::Job job = job_of(all_directions(nhwc({1, 16, size, size}), nhwc({16, 16, 3, 3}),
                                                {.padding = {1, 1, 1, 1}})[0]);
    const conv::TileGrid grid(job, simd::kLargeTiles);
    std::vector<int32_t> places(grid.tiles() * grid.planes());
    const auto rows =
        conv::PlaneLayout(grid, grid.tiles()).place({0, grid.tiles()}, true, places.data());
    return std::accumulate(rows.begin(), rows.end(), 0);
  };
  EXPECT_EQ(products(7), 11 * 11);
  EXPECT_EQ(products(14), 22 * 22);
  EXPECT_EQ(products(28), 42 * 42);
}

// Each thread takes the next task when it is free.
double share_of_threads_busy(const std::vector<int64_t>& tasks, int threads) {
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> ends(
      std::greater<>{}, std::vector<int64_t>(threads));
  int64_t last = 0;
  for (const int64_t task : tasks) {
    const int64_t end = ends.top() + task;
    ends.pop();
    ends.push(end);
    last = std::max(last, end);
  }
  return static_cast<double>(std::accumulate(tasks.begin(), tasks.end(), int64_t{0})) /
         static_cast<double>(last * threads);
}

TEST(ConvolutionSplits, KeepManyThreadsBusyOnResNet50) {
  struct Layer {
    int64_t channels, filters, size, window, stride;
  };
  std::vector<Layer> layers{{3, 64, 224, 7, 2}};
  for (int64_t width = 64, size = 56; width <= 512; width *= 2, size /= 2) {
    layers.insert(layers.end(), {{width, width, size, 3, 1},
                                 {width, 4 * width, size, 1, 1},
                                 {4 * width, width, size, 1, 1}});
    if (width == 64) continue;
    layers.insert(layers.end(),
                  {{width, width, 2 * size, 3, 2}, {2 * width, 4 * width, 2 * size, 1, 2}});
  }
  for (const auto& [channels, filters, size, window, stride] : layers) {
    const int64_t pad = window / 2;
    for (const Problem& problem :
         all_directions(nhwc({32, channels, size, size}), nhwc({filters, channels, window, window}),
                        {{stride, stride}, {pad, pad, pad, pad}})) {
      for (const int threads : {2, 6, 16, 64}) {
        for (const conv::Algorithm& algorithm : conv::algorithms_for(job_of(problem, threads))) {
          EXPECT_GE(share_of_threads_busy(algorithm.task_sizes(), threads), 0.85)
              << problem.text() << " " << algorithm.name << " on " << threads;
          EXPECT_LE(algorithm.workspace_bytes, (40 + 16 * threads) << 20) << problem.text();
        }
      }
    }
  }
}

}  // namespace
}  // namespace tandem
