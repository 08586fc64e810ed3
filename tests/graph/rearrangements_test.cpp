#include <gmock/gmock.h>

#include <numeric>

#include "graph/passes/passes.h"
#include "ops/defs/attention.h"
#include "runtime/random.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

Graph composed(const Graph& graph) {
  Graph result = remove_dead_code(compose_rearrangements(remove_dead_code(graph)));
  verify(result);
  return result;
}

Tensor rearranged_at_random(const Tensor& x, Random& random) {
  const int rank = x.type().rank();
  const int axis = static_cast<int>(random.below(rank));
  const int64_t size = x.dim(axis);
  switch (random.below(6)) {
    case 0: {
      const int64_t start = random.below(size);
      const int64_t step = 1 + random.below(2);
      return slice(x, axis, {start, 1 + random.below(ceil_div(size - start, step)), step});
    }
    case 1:
      return slice(x, axis, {size - 1, size, -1});
    case 2:
      return concat(Tensors{slice(x, axis, {size / 2, size - size / 2}), x}, axis);
    case 3: {
      Shape shape = x.shape();
      std::swap(shape[axis], shape[random.below(rank)]);
      return reshape(x, shape);
    }
    default: {
      std::vector<int> order(rank);
      std::iota(order.begin(), order.end(), 0);
      std::swap(order[axis], order[random.below(rank)]);
      return transpose(x, order);
    }
  }
}

TEST(ComposedRearrangements, MoveTheSameElementsBothWays) {
  int64_t spared = 0;
  for (uint64_t seed = 0; seed < random_case_count(300); ++seed) {
    Random sizes{seed, 1};
    const Tensor x = trainable(random_normal(
        f32({1 + sizes.below(4), 1 + sizes.below(6), 2 + sizes.below(5), 1 + sizes.below(4)}),
        seed));
    const Function function = [&](TensorSpan in) {
      Random random{seed};
      Tensors seen{x};
      for (int step = 0; step < 5; ++step) {
        const int64_t back = random.below(3) == 0 ? random.below(std::ssize(seen)) : 0;
        seen.push_back(rearranged_at_random(seen[seen.size() - 1 - back], random));
      }
      const Tensor& other = seen[1 + random.below(4)];
      const Tensor loss = sum(seen.back() * seen.back()) + sum(other * other) * in[0];
      return Tensors{seen.back(), grad(loss, Tensors{x})[0]};
    };
    const Tensors inputs{full(f32({}), 3)};
    const Graph before = remove_dead_code(traced(function, inputs));
    const Graph after = composed(before);
    EXPECT_TRUE(all_close(interpret(after, inputs), interpret(before, inputs), 0))
        << "seed " << seed;
    spared += count_ops(before, "rearrange") - count_ops(after, "rearrange");
  }
  EXPECT_GT(spared, 300);
}

TEST(ComposedRearrangements, AttentionReadsItsHeadsWhereTheyLie) {
  const Function function = [](TensorSpan in) {
    const Tensors parts = unstack(transpose(reshape(in[0], {2, 9, 3, 4, 8}), {2, 0, 3, 1, 4}));
    return Tensors{fused_attention({parts[0], parts[1], parts[2]}, {}).value()};
  };
  const Tensors inputs{random_normal(f32({2, 9, 96}), 1)};
  const Graph after = composed(traced(function, inputs));
  EXPECT_EQ(count_ops(after, "rearrange"), 0);
  EXPECT_TRUE(all_close(interpret(after, inputs), function(inputs), 0));
}

}  // namespace
}  // namespace tandem
