#include <gmock/gmock.h>
#include <sys/resource.h>
#include <sys/stat.h>

#include <csignal>

#include "runtime/random.h"
#include "runtime/swap/file.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

// The usual temporary folder may be in memory.
const fs::path kFolder = "/var/tmp";

Stream& stream() { return Device().backend().stream(); }

std::vector<uint8_t> noise(int64_t bytes) {
  Random random{static_cast<uint64_t>(bytes)};
  std::vector<uint8_t> data(bytes);
  for (uint8_t& byte : data) byte = random.bits();
  return data;
}

// The open file, through its descriptor.
fs::path open_swap_file() {
  for (const auto& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code gone;
    if (fs::read_symlink(entry, gone).string().find("tandem-swap") != std::string::npos)
      return entry;
  }
  return {};
}

TEST(SwapFile, ReturnsEveryByteOfCopiesThatOverlap) {
  const std::shared_ptr<SwapSpace> space = make_swap_file(kFolder);
  const std::vector<int64_t> sizes{1, 4095, 4096, 4097, (8 << 20) + 13};
  std::vector<std::vector<uint8_t>> sent;
  std::vector<std::vector<uint8_t>> received;
  for (int i = 0; i < sizes.size(); ++i) {
    space->slot(i, sizes[i])
        ->start_out(stream(), sent.emplace_back(noise(sizes[i])).data(), sizes[i]);
  }
  for (int i = 0; i < sizes.size(); ++i) {
    space->slot(i, sizes[i])->wait(stream());
    space->slot(i, sizes[i])->start_in(stream(), received.emplace_back(sizes[i]).data(), sizes[i]);
  }
  for (int i = 0; i < sizes.size(); ++i) space->slot(i, sizes[i])->wait(stream());
  EXPECT_TRUE(received == sent);
}

TEST(SwapFile, HasNoNameAndIsPrivate) {
  std::shared_ptr<SwapSpace> space = make_swap_file(kFolder);
  EXPECT_EQ(open_swap_file(), "");
  space->slot(0, 100);
  struct stat facts{};
  ASSERT_EQ(stat(open_swap_file().c_str(), &facts), 0);
  EXPECT_EQ(facts.st_nlink, 0);
  EXPECT_EQ(facts.st_mode & 0777, 0600);
  space.reset();
  EXPECT_EQ(open_swap_file(), "");
}

TEST(SwapFile, SharesASlotUnlessItIsTooSmall) {
  const std::shared_ptr<SwapSpace> space = make_swap_file(kFolder);
  const std::shared_ptr<SwapSlot> first = space->slot(3, 5000);
  EXPECT_EQ(space->slot(3, 100), first);
  EXPECT_NE(space->slot(3, 5001), first);
}

TEST(SwapFile, RefusesAFolderInMemoryOrAbsent) {
  EXPECT_THAT([] { make_swap_file("/dev/shm"); },
              testing::ThrowsMessage<InputError>(HasSubstr("tmpfs")));
  EXPECT_THAT([] { make_swap_file(kFolder / "no-such-folder"); },
              testing::ThrowsMessage<InputError>(HasSubstr("No such file")));
}

// A limit on the size of files fails the same calls as a full disk.
TEST(SwapFile, SaysWhenTheDiskTakesNoMore) {
  const std::shared_ptr<SwapSpace> space = make_swap_file(kFolder);
  const std::vector<uint8_t> data = noise(1 << 20);
  const std::shared_ptr<SwapSlot> slot = space->slot(0, std::ssize(data));
  const auto handler = std::signal(SIGXFSZ, SIG_IGN);
  rlimit usual{};
  getrlimit(RLIMIT_FSIZE, &usual);
  const rlimit small{64 << 10, usual.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  EXPECT_THAT([&] { space->slot(1, 1 << 20); },
              testing::ThrowsMessage<Error>(HasSubstr("--swap-dir")));
  slot->start_out(stream(), data.data(), std::ssize(data));
  EXPECT_THAT([&] { slot->wait(stream()); },
              testing::ThrowsMessage<Error>(HasSubstr("cannot write the swap file")));
  setrlimit(RLIMIT_FSIZE, &usual);
  std::signal(SIGXFSZ, handler);
}

}  // namespace
}  // namespace tandem
