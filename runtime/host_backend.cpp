#include "runtime/host_backend.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "runtime/collectives/communicator.h"
#include "runtime/host.h"
#include "runtime/stopwatch.h"
#include "runtime/types.h"

namespace tandem {
namespace {

class HostMemory final : public MemorySource {
 public:
  int64_t available_bytes() const override {
    return std::max<int64_t>(available_host_memory() - kHeadroom, 0);
  }

  std::byte* acquire(int64_t bytes) override {
    // The kernel grants any mapping, and kills the process later, when the pages are touched.
    if (bytes > available_bytes()) return nullptr;
    void* mapping = mmap(nullptr, bytes + kHugePage, PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;
    const auto address = reinterpret_cast<intptr_t>(mapping);
    const int64_t lead = round_up(address, kHugePage) - address;
    std::byte* data = static_cast<std::byte*>(mapping) + lead;
    if (lead > 0) munmap(mapping, lead);
    munmap(data + bytes, kHugePage - lead);
    madvise(data, bytes, MADV_HUGEPAGE);
    return data;
  }

  void release(std::byte* data, int64_t bytes) override { munmap(data, bytes); }
  bool is_host() const override { return true; }

 private:
  static constexpr int64_t kHugePage = 2 << 20;
  // For what is not a tensor: page tables, generated code, decoded images.
  static constexpr int64_t kHeadroom = 128 << 20;
};

class HostEvent final : public Event {
 public:
  double seconds_since(const Event& earlier) const override {
    return time_ - static_cast<const HostEvent&>(earlier).time_;
  }
  void synchronize() const override {}

 private:
  static inline const Stopwatch kClock;
  double time_ = kClock.seconds();
};

class HostStream final : public Stream {
 public:
  void upload(void* device, const void* host, int64_t bytes) override { copy(device, host, bytes); }
  void download(void* host, const void* device, int64_t bytes) override {
    copy(host, device, bytes);
  }
  void copy(void* to, const void* from, int64_t bytes) override { std::memcpy(to, from, bytes); }
  void fill(void* device, uint8_t byte, int64_t bytes) override {
    std::memset(device, byte, bytes);
  }
  std::unique_ptr<Event> record() override { return std::make_unique<HostEvent>(); }
  void synchronize() override {}
  std::unique_ptr<Event> upload_beside(void* device, const void* pinned, int64_t bytes,
                                       const Event&) override {
    copy(device, pinned, bytes);
    return record();
  }
  std::unique_ptr<Event> download_beside(void* pinned, const void* device, int64_t bytes,
                                         const Event& after) override {
    return upload_beside(pinned, device, bytes, after);
  }
  void wait(const Event&) override {}
};

Rates host_rates() {
  constexpr int kThreadsThatFillMemory = 16;
  return {.flops = 70e9 * cpu_threads(),
          .bytes = 8e9 * std::min(cpu_threads(), kThreadsThatFillMemory),
          .swapped_bytes = 0.6e9};
}

constexpr Target kHost{
    .noun = "a CPU",
    .uses_host_memory = true,
    .uses_host_threads = true,
    .process_bytes = 512 << 20,
    .times_part_of_batch = true,
    .width = cpu_threads,
    .rates = host_rates,
    .connect = [](Peers& peers, bool are_local,
                  Device) { return connect_with_ucc(peers, are_local); },
};

Target cpu_target() {
  Target target = kHost;
  target.kind = DeviceKind::kCpu;
  target.has_fused_attention = true;
  target.fuses_into_convolutions = true;
  target.has_row_programs = true;
  target.reads_masks_by_vectors = true;
  target.is_for_speed = true;
  return target;
}

Target reference_target() {
  Target target = kHost;
  target.kind = DeviceKind::kReference;
  target.has_f16 = true;
  return target;
}

class HostBackend final : public Backend {
 public:
  HostBackend(std::string name, const Target& target) : name_(std::move(name)), target_(target) {}

  const std::string& name() const override { return name_; }
  const Target& target() const override { return target_; }
  std::string hardware() const override { return cpu_model(); }
  MemorySource& memory() override { return memory_; }
  Stream& own_stream() override { return stream_; }
  std::shared_ptr<std::byte[]> allocate_pinned(int64_t bytes) override {
    return std::make_shared_for_overwrite<std::byte[]>(bytes);
  }

 private:
  std::string name_;
  Target target_;
  HostMemory memory_;
  HostStream stream_;
};

}  // namespace

Backend& cpu_backend() {
  static auto* backend = new HostBackend("cpu", cpu_target());
  return *backend;
}

Backend& reference_backend() {
  static auto* backend = new HostBackend("reference", reference_target());
  return *backend;
}

}  // namespace tandem
