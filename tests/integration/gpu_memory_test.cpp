#include "integration/api/step_runner.h"
#include "tests/support/graphs.h"

namespace tandem {
namespace {

// The third step is the first that replays a recorded graph for the second time.
Tensors train_within(const MemoryOptions& memory, Savings& savings) {
  const Device gpu("cuda:0");
  ResidualStack model(3, 16, gpu);
  StepRunner runner(model.function(), {.opt_level = 3, .deterministic = true, .memory = memory});
  const Tensors batch{random_normal(nhwc({2, 16, 4, 4}), 0, 1, gpu)};
  for (int step = 0; step < 3; ++step) runner.run(batch);
  savings = runner.stats().savings;
  return model.state();
}

TEST(MemoryOnGpu, RecomputeAndSwapKeepTheBitsAndQuantizeStaysClose) {
  SKIP_WITHOUT_GPU();
  Savings savings;
  const Tensors exact = train_within({}, savings);
  EXPECT_TRUE(all_close(train_within({.recompute = true}, savings), exact, 0));
  EXPECT_GT(savings.recomputed_kernels, 0);
  EXPECT_TRUE(all_close(train_within({.swap = true}, savings), exact, 0));
  EXPECT_GT(savings.swapped_bytes, 0);
  EXPECT_TRUE(all_close(train_within({.quantize = true, .mean_bits = 8}, savings), exact, 0.05));
  EXPECT_GT(savings.quantized_values, 0);
}

}  // namespace
}  // namespace tandem
