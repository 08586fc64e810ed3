// A program may call Tandem from a parallel region of its own, where OpenMP gives no more threads.
#include <omp.h>

#include "tests/support/graphs.h"
#include "tests/support/tensors.h"

namespace tandem {
namespace {

void in_parallel_region(const std::function<void()>& work) {
#pragma omp parallel num_threads(2)
  if (omp_get_thread_num() == 1) work();
}

class InParallelRegion : public testing::TestWithParam<RunMode> {
 protected:
  InParallelRegion() { set_cpu_threads(4); }
  ~InParallelRegion() override { set_cpu_threads(threads_before_); }

  // Three steps, of which this many come before the region.
  static Tensors train(int steps_outside) {
    ResidualStack stack(2, 16);
    const Compiled step(stack.function(), GetParam().options);
    Tensors results;
    const auto train_until = [&](int end) {
      while (results.size() < end)
        results.push_back(step({random_normal(nhwc({8, 16, 7, 5}), results.size())})[0]);
    };
    train_until(steps_outside);
    in_parallel_region([&] { train_until(3); });
    std::ranges::move(stack.state(), std::back_inserter(results));
    return results;
  }

 private:
  int threads_before_ = cpu_threads();
};

TEST_P(InParallelRegion, TrainsAsOutsideWhereverItWasCompiled) {
  const Tensors outside = train(3);
  EXPECT_TRUE(all_close(train(0), outside, 1e-3));
  EXPECT_TRUE(all_close(train(1), outside, 1e-3));
}

INSTANTIATE_TEST_SUITE_P(Modes, InParallelRegion, testing::ValuesIn(cpu_modes()),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace tandem
