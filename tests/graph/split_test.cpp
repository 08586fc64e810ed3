#include "graph/split/split.h"

#include <numeric>

#include "ops/defs/matmul.h"
#include "runtime/random.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

// The result, and the gradients of all the inputs.
Function with_gradients(const std::function<Tensor(TensorSpan)>& function) {
  return [=](TensorSpan in) {
    Tensors sources;
    for (const Tensor& input : in) sources.push_back(trainable(input));
    const Tensor result = function(sources);
    Tensors all = grad(sum(result * random_normal(result.type(), 99)), sources);
    all.push_back(result);
    return all;
  };
}

int64_t flops_of(const Graph& graph) {
  int64_t total = 0;
  for (const Node& node : graph.nodes) {
    if (node.op.name().starts_with("conv2d") || node.op.name() == "matmul") {
      total += node.op.cost(graph.types(node.inputs), graph.types(node.outputs)).flops;
    }
  }
  return total;
}

void check_split(const std::function<Tensor(TensorSpan)>& function, const Types& types,
                 const UnitGrid& grid) {
  Tensors inputs;
  for (const TensorType& type : types) inputs.push_back(random_normal(type, inputs.size()));
  const Graph whole = traced(with_gradients(function), inputs);
  SplitLoad load;
  const Graph split = split_over_units(whole, grid, load);
  verify(split);
  EXPECT_TRUE(all_close(interpret(split, inputs), interpret(whole, inputs), 1e-5))
      << format_as(grid) << "\n"
      << to_text(whole);
  int64_t shared = 0;
  for (const SplitLoad::Unit& unit : load.units) shared += unit.flops;
  EXPECT_EQ(shared, flops_of(whole));
  EXPECT_EQ(flops_of(split), flops_of(whole));
}

UnitGrid random_grid(Random& random) {
  return {1 + random.below(7), 1 + random.below(9), 1 + random.below(4)};
}

TEST(Split, RandomConvolutionsAndTheirGradientsAgree) {
  for (uint64_t seed = 0; seed < random_case_count(60); ++seed) {
    Random random{seed};
    const auto pair = [&](int64_t most) {
      return Size2d{1 + random.below(most), 1 + random.below(most)};
    };
    const Size2d window = pair(3);
    const ConvOptions options{pair(3),
                              {random.below(3), random.below(3), random.below(3), random.below(3)},
                              pair(2),
                              1 + random.below(3)};
    const auto [channels, filters] = pair(4);
    const Types types{nhwc({1 + random.below(2), channels * options.groups, 5 + random.below(5),
                            5 + random.below(5)}),
                      nhwc({filters * options.groups, channels, window[0], window[1]}),
                      f32({filters * options.groups})};
    check_split([&](TensorSpan in) { return conv2d(in[0], in[1], in[2], options); }, types,
                random_grid(random));
  }
}

TEST(Split, RandomProductsAndTheirGradientsAgree) {
  for (uint64_t seed = 0; seed < random_case_count(30); ++seed) {
    Random random{seed};
    const MatMul op{random.below(2) == 0, random.below(2) == 0};
    const int64_t stack = 1 + random.below(2);
    const int64_t depth = 1 + random.below(9);
    const auto factor = [&](bool is_depth_first) {
      const int64_t size = 1 + random.below(20);
      return f32(is_depth_first ? Shape{stack, depth, size} : Shape{stack, size, depth});
    };
    check_split([&](TensorSpan in) { return stacked_product(in[0], in[1], op); },
                {factor(op.transpose_a), factor(!op.transpose_b)}, random_grid(random));
  }
}

struct SplitLayer {
  explicit SplitLayer(const UnitGrid& grid) {
    const auto layer = [](TensorSpan in) {
      return Tensors{conv2d(in[0], in[1], {}, {.padding = {1, 1, 1, 1}})};
    };
    graph = split_over_units(
        traced(layer, {full(nhwc({1, 2, 5, 4}), 1), full(nhwc({3, 2, 3, 3}), 1)}), grid, load);
  }

  SplitLoad load;
  Graph graph;
};

TEST(Split, CountsTheBusiestUnitAndTheHalo) {
  const SplitLayer layer({2, 2, 1});
  EXPECT_EQ(count_ops(layer.graph, "conv2d"), 4);
  // Two filters on three rows, which read four rows.
  EXPECT_EQ(layer.load.busiest().flops, 2 * (2 * 3 * 4) * 18);
  EXPECT_EQ(layer.load.busiest().bytes, 4 * (2 * 4 * 4 + 2 * 18 + 2 * 3 * 4));
  EXPECT_DOUBLE_EQ(layer.load.halo_overhead(), 2.0 / 5);
  EXPECT_DOUBLE_EQ(layer.load.imbalance(), 6 / (15.0 / 4) - 1);
}

TEST(Split, UnitsBeyondTheRowsStayIdle) {
  const SplitLayer layer({1, 8, 1});
  EXPECT_EQ(count_ops(layer.graph, "conv2d"), 5);
  EXPECT_DOUBLE_EQ(layer.load.imbalance(), 8.0 / 5 - 1);
}

TEST(Split, CountsASwapOfRowsAndColumnsOnce) {
  EXPECT_EQ(grids_of(216).size(), 52);
  EXPECT_EQ(grids_of(4), (std::vector<UnitGrid>{{1, 4, 1}, {1, 2, 2}, {2, 2, 1}, {4, 1, 1}}));
}

}  // namespace
}  // namespace tandem
