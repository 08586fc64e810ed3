#include "runtime/host.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace tandem {
namespace {

constexpr int kHostCpus = 96;

class MockHost : public testing::Test {
 protected:
  MockHost() { root.write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable: 8000 kB\n"); }

  void set(const std::string& file, const std::string& text) const {
    root.write("sys/fs/cgroup/" + file, text + "\n");
  }
  int cpus() const { return cpu_quota(root.path(), kHostCpus); }
  int64_t memory() const { return available_host_memory(root.path()); }

  TemporaryFolder root;
};

TEST_F(MockHost, GivesTheWholeHostWithoutCgroups) {
  EXPECT_EQ(cpus(), kHostCpus);
  EXPECT_EQ(memory(), 8000 * 1024);
}

TEST_F(MockHost, TakesTheTightestCpuQuotaOfVersion2) {
  root.write("proc/self/cgroup", "0::/pod/job\n");
  set("pod/job/cpu.max", "max 100000");
  EXPECT_EQ(cpus(), kHostCpus);
  set("pod/cpu.max", "200000 100000");
  EXPECT_EQ(cpus(), 2);
  EXPECT_EQ(cpu_quota(root.path(), /*host_cpus=*/1), 1);
  set("pod/cpu.max", "350000 100000");
  EXPECT_EQ(cpus(), 3);
  set("pod/job/cpu.max", "50000 100000");
  EXPECT_EQ(cpus(), 1);
}

// A container sees its own group at the top of the tree, but /proc gives the host's name for it.
TEST_F(MockHost, TakesAContainersCpuQuotaOfVersion1) {
  root.write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n");
  set("cpu/cpu.cfs_period_us", "100000");
  set("cpu/cpu.cfs_quota_us", "-1");
  EXPECT_EQ(cpus(), kHostCpus);
  set("cpu/cpu.cfs_quota_us", "200000");
  EXPECT_EQ(cpus(), 2);
}

TEST_F(MockHost, CountsCachedFilesAsAvailableInVersion2) {
  root.write("proc/self/cgroup", "0::/job\n");
  set("job/memory.max", "max");
  set("job/memory.current", "700");
  EXPECT_EQ(memory(), 8000 * 1024);
  set("job/memory.max", "600");
  EXPECT_EQ(memory(), 0);
  set("job/memory.stat", "anon 400\ninactive_file 200\nactive_file 100");
  EXPECT_EQ(memory(), 200);
}

TEST_F(MockHost, TakesTheThrottlingLimitOfAGroupOrOfItsAncestors) {
  root.write("proc/self/cgroup", "0::/slice/job\n");
  set("slice/job/memory.max", "5000");
  set("slice/job/memory.high", "max");
  set("slice/job/memory.current", "700");
  EXPECT_EQ(memory(), 4300);
  set("slice/job/memory.high", "3000");
  EXPECT_EQ(memory(), 2300);
  set("slice/memory.high", "2000");
  set("slice/memory.current", "1500");
  EXPECT_EQ(memory(), 500);
}

TEST_F(MockHost, CountsCachedFilesAsAvailableInVersion1) {
  root.write("proc/self/cgroup", "3:memory:/job\n");
  set("memory/job/memory.limit_in_bytes", "9223372036854771712");
  set("memory/job/memory.usage_in_bytes", "700");
  set("memory/job/memory.stat", "inactive_file 1\ntotal_inactive_file 200\ntotal_active_file 100");
  EXPECT_EQ(memory(), 8000 * 1024);
  set("memory/job/memory.limit_in_bytes", "1000");
  EXPECT_EQ(memory(), 600);
}

}  // namespace
}  // namespace tandem
