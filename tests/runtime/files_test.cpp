#include "runtime/files.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <thread>

#include "runtime/leftovers.h"
#include "tests/support/errors.h"
#include "tests/support/files.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

int64_t entries_in(const TemporaryFolder& folder) {
  return std::distance(fs::directory_iterator(folder.path()), {});
}

TEST(MappedFile, ReadsRegularFilesOnly) {
  const TemporaryFolder folder;
  EXPECT_EQ(MappedFile(folder.write("full", "bytes")).bytes(), "bytes");
  EXPECT_EQ(MappedFile(folder.write("empty", "")).bytes(), "");
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  EXPECT_THAT([&] { read_file(folder / "pipe"); }, FailsWith("pipe", "not a regular file"));
  EXPECT_THAT([&] { read_file(folder.path()); }, FailsWith("not a regular file"));
  EXPECT_THAT([&] { read_file(folder / "absent"); }, FailsWith("absent", "No such file"));
}

TEST(AtomicFile, ReplacesTheContentsOnlyOnCommit) {
  const TemporaryFolder folder;
  AtomicFile file(folder.write("out", "old"));
  file.write("ne");
  file.write("w");
  EXPECT_EQ(read_file(folder / "out"), "old");
  file.commit();
  EXPECT_EQ(read_file(folder / "out"), "new");
  EXPECT_EQ(entries_in(folder), 1);
}

TEST(AtomicFile, LeavesNothingWithoutACommit) {
  const TemporaryFolder folder;
  AtomicFile(folder / "out").write("half");
  EXPECT_EQ(entries_in(folder), 0);
}

TEST(AtomicFile, KeepsLinksAndPermissions) {
  const TemporaryFolder folder;
  fs::permissions(folder.write("target", "old"), fs::perms{0600});
  fs::create_symlink("target", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link"));
  EXPECT_EQ(read_file(folder / "target"), "new");
  EXPECT_EQ(fs::status(folder / "target").permissions(), fs::perms{0600});
}

TEST(AtomicFile, WritesIntoAPipe) {
  const TemporaryFolder folder;
  ASSERT_EQ(mkfifo((folder / "pipe").c_str(), 0600), 0);
  const int reader = open((folder / "pipe").c_str(), O_RDONLY | O_NONBLOCK);
  write_file(folder / "pipe", "x");
  char received = 0;
  EXPECT_EQ(read(reader, &received, 1), 1);
  close(reader);
  EXPECT_EQ(received, 'x');
  EXPECT_TRUE(fs::is_fifo(folder / "pipe"));
}

TEST(AtomicFile, FollowsALinkToAFileThatIsNotThereYet) {
  const TemporaryFolder folder;
  fs::create_symlink("target", folder / "inner");
  fs::create_symlink(folder / "inner", folder / "link");
  write_file(folder / "link", "new");
  EXPECT_TRUE(fs::is_symlink(folder / "link") && fs::is_symlink(folder / "inner"));
  EXPECT_EQ(read_file(folder / "target"), "new");
}

TEST(AtomicFile, ReplacesAFileWithTheLongestName) {
  const TemporaryFolder folder;
  const fs::path path = folder.write(std::string(255, 'n'), "old");
  write_file(path, "new");
  EXPECT_EQ(read_file(path), "new");
}

TEST(AtomicFile, WritesToADescriptorAtItsPositionAndAfterStdio) {
  const TemporaryFolder folder;
  std::FILE* log = std::fopen((folder / "log").c_str(), "w");
  fs::create_symlink(fmt::format("/dev/fd/{}", fileno(log)), folder / "link");
  std::fputs("a", log);
  write_file(fmt::format("/proc/self/fd/{}", fileno(log)), "b");
  std::fputs("c", log);
  write_file(folder / "link", "d");
  std::fputs("e", log);
  std::fclose(log);
  EXPECT_EQ(read_file(folder / "log"), "abcde");
}

TEST(AtomicFile, WaitsForRoomInANonBlockingPipe) {
  std::array<int, 2> ends{};
  ASSERT_EQ(pipe(ends.data()), 0);
  const FileDescriptor reader(ends[0]);
  fcntl(ends[1], F_SETFL, O_NONBLOCK);
  const std::jthread writing([writer = FileDescriptor(ends[1])] {
    write_file(fmt::format("/dev/fd/{}", writer.get()), std::string(1 << 20, 'x'));
  });
  int64_t received = 0;
  std::array<char, 1000> part{};
  while (const ssize_t count = read(reader.get(), part.data(), part.size())) received += count;
  EXPECT_EQ(received, 1 << 20);
}

TEST(AtomicFile, LeavesNothingForGoodAfterAKill) {
  const TemporaryFolder folder;
  const auto killed = [&] {
    AtomicFile file(folder / "out");
    file.write("half");
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(killed(), testing::KilledBySignal(SIGKILL), "");
  folder.write("out.0123abcd.part", "of a file system that needs a name");
  const FileDescriptor busy(open(folder.write("out.4567abcd.part", "").c_str(), O_WRONLY));
  ASSERT_TRUE(mark_in_use(busy));
  for (const char* name : {"out.download.part", "other.0123abcd.part"}) folder.write(name, "");
  write_file(folder / "out", "whole");
  EXPECT_FALSE(fs::exists(folder / "out.0123abcd.part"));
  EXPECT_EQ(entries_in(folder), 4);
}

TEST(ScratchFolder, RemovesThoseOfKilledProcessesOnly) {
  const TemporaryFolder in_use;
  const auto killed = [&] {
    const TemporaryFolder folder;
    in_use.write("name", folder.write("file", "").parent_path().string());
    std::raise(SIGKILL);
  };
  EXPECT_EXIT(killed(), testing::KilledBySignal(SIGKILL), "");
  const ScratchFolder next;
  EXPECT_FALSE(fs::exists(read_file(in_use / "name")));
}

TEST(AtomicFile, RefusesAtOnceWhatItCannotWrite) {
  const TemporaryFolder folder;
  const auto opening = [](const fs::path& path) { return [path] { const AtomicFile file(path); }; };
  EXPECT_THAT(opening(folder / "absent/out"), FailsWith("absent/out", "No such file"));
  EXPECT_THAT(opening(folder.path()), FailsWith("Is a directory"));
  const FileDescriptor read_only(open(folder.write("input", "").c_str(), O_RDONLY));
  EXPECT_THAT(opening(fmt::format("/dev/fd/{}", read_only.get())),
              FailsWith("Bad file descriptor"));
  EXPECT_THAT(opening("/dev/fd/999"), FailsWith("Bad file descriptor"));
  fs::create_symlink("loop", folder / "loop");
  EXPECT_THAT(opening(folder / "loop"), FailsWith("symbolic links"));
  EXPECT_THAT(opening(""), FailsWith("empty"));
}

}  // namespace
}  // namespace tandem
