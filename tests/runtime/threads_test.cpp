#include "runtime/threads.h"

#include <omp.h>

#include <atomic>
#include <vector>

#include "tests/support/errors.h"

namespace tandem {
namespace {

TEST(ParallelFor, RunsEachTaskOnceOnTheThreadsGiven) {
  for (const int threads : {1, 2, 5}) {
    for (const int64_t tasks : {0, 1, 3, 1000}) {
      std::vector<int> runs(tasks);
      std::vector<int> ran_on(tasks, -1);
      parallel_for(threads, tasks, [&](int64_t task, int thread) {
        ++runs[task];
        ran_on[task] = thread;
      });
      EXPECT_THAT(runs, testing::Each(1));
      EXPECT_THAT(ran_on, testing::Each(testing::AllOf(testing::Ge(0), testing::Lt(threads))));
    }
  }
}

TEST(ParallelFor, RethrowsAFailureAndDropsTheOtherTasks) {
  for (const int threads : {1, 3}) {
    std::atomic<int> started = 0;
    const auto failing = [&](int64_t /*task*/, int /*thread*/) {
      ++started;
      throw InputError("bad task");
    };
    EXPECT_THAT([&] { parallel_for(threads, 1000, failing); }, FailsWith("bad task"));
    EXPECT_LE(started, threads);
  }
}

TEST(ParallelFor, MayBeNested) {
  std::atomic<int> runs = 0;
  parallel_for(2, 4, [&](int64_t, int) { parallel_for(2, 5, [&](int64_t, int) { ++runs; }); });
  EXPECT_EQ(runs, 20);
}

int size_of_team_for(int threads) {
  std::atomic<int> members = 0;
  run_with_team_size(threads, [&] {
#pragma omp parallel
    ++members;
  });
  return members;
}

TEST(RunWithTeamSize, OverridesDynamicTeamsAndLeavesTheCallersSettings) {
  const FixedTeamSize restored(3);
  omp_set_dynamic(1);
  const int more_than_cores = omp_get_num_procs() + 2;
  EXPECT_EQ(size_of_team_for(more_than_cores), more_than_cores);
  EXPECT_EQ(omp_get_dynamic(), 1);
  EXPECT_EQ(omp_get_max_threads(), 3);
}

TEST(RunWithTeamSize, GivesAWholeTeamInsideAParallelRegion) {
#pragma omp parallel num_threads(2)
  {
    EXPECT_EQ(cpu_threads(), 1);
    EXPECT_EQ(size_of_team_for(3), 3);
  }
}

TEST(CpuThreads, KeepsItsCountWhenGivenABadOne) {
  const int before = cpu_threads();
  EXPECT_THAT([] { set_cpu_threads(0); }, FailsWith("between 1 and", "not 0"));
  EXPECT_THAT([] { set_cpu_threads(100000); }, FailsWith("not 100000"));
  EXPECT_EQ(cpu_threads(), before);
}

}  // namespace
}  // namespace tandem
