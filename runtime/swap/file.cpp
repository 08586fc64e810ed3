#include "runtime/swap/file.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <sys/vfs.h>
#include <unistd.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <future>
#include <thread>

#include "runtime/descriptor.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

namespace fs = std::filesystem;

// Direct I/O moves whole blocks, from and to aligned memory.
constexpr int64_t kBlock = 4096;
constexpr int64_t kChunk = 4 << 20;
// While one thread waits for the disk, the others copy or queue their own chunks.
constexpr int kThreads = 3;

class ScratchFile {
 public:
  explicit ScratchFile(fs::path folder) : folder_(std::move(folder)) {
    std::string name = folder_ / "tandem-swap-XXXXXX";
    file_ = FileDescriptor(mkostemp(name.data(), O_CLOEXEC));
    if (!file_) fail("cannot swap to {}: {}", folder_.string(), std::strerror(errno));
    unlink(name.c_str());
    // The page cache would keep a second copy in memory. Not every file system can do without.
    fcntl(file_.get(), F_SETFL, O_DIRECT);
    for (int i = 0; i < kThreads; ++i)
      threads_.emplace_back(std::bind_front(&ScratchFile::serve, this));
  }

  // Returns where the piece starts. Taking the blocks now finds a full disk before the first step.
  int64_t extend(int64_t bytes) {
    bytes = round_up(bytes, kBlock);
    if (const int error = posix_fallocate(file_.get(), size_, bytes); error != 0) {
      fail<Error>(
          "cannot grow the swap file in {} to {}: {}. Name a folder with more room in --swap-dir.",
          folder_.string(), format_bytes(size_ + bytes), std::strerror(error));
    }
    return std::exchange(size_, size_ + bytes);
  }

  struct Copy {
    std::byte* data;
    int64_t offset;
    int64_t bytes;
    bool is_out;
  };
  // Copies start in the order in which they are asked for.
  std::vector<std::future<void>> start(const Copy& copy) {
    std::vector<std::future<void>> chunks;
    const std::lock_guard lock(mutex_);
    for (int64_t at = 0; at < copy.bytes; at += kChunk) {
      const Copy chunk{copy.data + at, copy.offset + at, std::min(kChunk, copy.bytes - at),
                       copy.is_out};
      chunks.push_back(
          queue_.emplace_back(std::bind_front(&ScratchFile::move, this, chunk)).get_future());
    }
    changed_.notify_all();
    return chunks;
  }

  // Drops the copies that have not started, and waits for the rest.
  void drain() {
    std::unique_lock lock(mutex_);
    queue_.clear();
    changed_.wait(lock, [&] { return busy_threads_ == 0; });
  }

 private:
  struct alignas(kBlock) Stage {
    std::array<std::byte, kChunk> bytes;
  };
  using Job = std::packaged_task<void(Stage&)>;

  void serve(const std::stop_token& stop) {
    const auto stage = std::make_unique<Stage>();
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !queue_.empty(); }) && !stop.stop_requested()) {
      Job job = std::move(queue_.front());
      queue_.pop_front();
      ++busy_threads_;
      lock.unlock();
      job(*stage);
      lock.lock();
      if (--busy_threads_ == 0) changed_.notify_all();
    }
  }

  void move(const Copy& chunk, Stage& stage) const {
    std::byte* staged = stage.bytes.data();
    if (chunk.is_out) std::memcpy(staged, chunk.data, chunk.bytes);
    const int64_t bytes = round_up(chunk.bytes, kBlock);
    for (int64_t done = 0; done < bytes;) {
      const int64_t moved =
          chunk.is_out ? pwrite(file_.get(), staged + done, bytes - done, chunk.offset + done)
                       : pread(file_.get(), staged + done, bytes - done, chunk.offset + done);
      if (moved < 0 && errno == EINTR) continue;
      if (moved <= 0) {
        fail<Error>("cannot {} the swap file in {}: {}", chunk.is_out ? "write" : "read",
                    folder_.string(), moved < 0 ? std::strerror(errno) : "it is cut off");
      }
      done += moved;
    }
    if (!chunk.is_out) std::memcpy(chunk.data, staged, chunk.bytes);
  }

  fs::path folder_;
  FileDescriptor file_;
  int64_t size_ = 0;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  int busy_threads_ = 0;
  std::deque<Job> queue_;
  std::vector<std::jthread> threads_;
};

class FileSlot final : public SwapSlot {
 public:
  FileSlot(std::shared_ptr<ScratchFile> file, int64_t bytes)
      : file_(std::move(file)), offset_(file_->extend(bytes)) {}

  void start_out(Stream&, const void* data, int64_t bytes) override {
    chunks_ =
        file_->start({static_cast<std::byte*>(const_cast<void*>(data)), offset_, bytes, true});
  }
  void start_in(Stream&, void* data, int64_t bytes) override {
    chunks_ = file_->start({static_cast<std::byte*>(data), offset_, bytes, false});
  }
  void wait(Stream&) override {
    try {
      for (std::future<void>& chunk : std::exchange(chunks_, {})) chunk.get();
    } catch (...) {
      // The step ends here, and its memory may be freed under the other copies.
      file_->drain();
      throw;
    }
  }

 private:
  std::shared_ptr<ScratchFile> file_;
  int64_t offset_;
  std::vector<std::future<void>> chunks_;
};

class FileSpace final : public SwapSpace {
 public:
  explicit FileSpace(fs::path folder) : folder_(std::move(folder)) {}
  int64_t available_bytes() const override {
    return static_cast<int64_t>(fs::space(folder_).available);
  }

 private:
  std::shared_ptr<SwapSlot> make_slot(int64_t bytes) override {
    if (!file_) file_ = std::make_shared<ScratchFile>(folder_);
    return std::make_shared<FileSlot>(file_, bytes);
  }

  fs::path folder_;
  std::shared_ptr<ScratchFile> file_;
};

}  // namespace

std::shared_ptr<SwapSpace> make_swap_file(fs::path folder) {
  if (folder.empty()) {
    // The usual /tmp is often in memory.
    const char* named = std::getenv("TMPDIR");
    folder = named != nullptr && *named != 0 ? named : "/var/tmp";
  }
  struct statfs facts{};
  if (statfs((folder / "").c_str(), &facts) != 0 || access(folder.c_str(), W_OK | X_OK) != 0) {
    fail("cannot swap to {}: {}. Name a folder on a disk in --swap-dir.", folder.string(),
         std::strerror(errno));
  }
  if (facts.f_type == TMPFS_MAGIC || facts.f_type == RAMFS_MAGIC) {
    fail(
        "{} is itself in memory (tmpfs), so swapping to it would save none. Name a folder on a "
        "disk in --swap-dir.",
        folder.string());
  }
  return std::make_shared<FileSpace>(std::move(folder));
}

}  // namespace tandem
