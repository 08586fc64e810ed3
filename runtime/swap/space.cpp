#include "runtime/swap/space.h"

#include "runtime/host.h"
#include "runtime/swap/file.h"

namespace tandem {
namespace {

class PinnedSlot final : public SwapSlot {
 public:
  explicit PinnedSlot(std::shared_ptr<std::byte[]> memory) : memory_(std::move(memory)) {}

  void start_out(Stream& stream, const void* data, int64_t bytes) override {
    copied_ = stream.download_beside(memory_.get(), data, bytes, *stream.record());
  }
  void start_in(Stream& stream, void* data, int64_t bytes) override {
    copied_ = stream.upload_beside(data, memory_.get(), bytes, *stream.record());
  }
  void wait(Stream& stream) override { stream.wait(*std::exchange(copied_, nullptr)); }

 private:
  std::shared_ptr<std::byte[]> memory_;
  std::unique_ptr<Event> copied_;
};

class PinnedSpace final : public SwapSpace {
 public:
  explicit PinnedSpace(Backend& backend) : backend_(backend) {}
  int64_t available_bytes() const override { return available_host_memory(); }

 private:
  std::shared_ptr<SwapSlot> make_slot(int64_t bytes) override {
    if (backend_.is_absent()) return nullptr;
    if (bytes > available_bytes()) {
      throw OutOfMemory("out of memory: the host has no room for the tensors that are swapped out");
    }
    return std::make_shared<PinnedSlot>(backend_.allocate_pinned(bytes));
  }

  Backend& backend_;
};

}  // namespace

std::shared_ptr<SwapSlot> SwapSpace::slot(int number, int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (slots_.empty() && !spare_.empty()) {
    slots_ = std::move(spare_.back());
    spare_.pop_back();
  }
  Entry& entry = slots_[number];
  if (entry.bytes >= bytes) return entry.slot;
  entry = {bytes, make_slot(bytes)};
  taken_ += bytes;
  ++generation_;
  return entry.slot;
}

std::shared_ptr<SwapSpace::Slots> SwapSpace::set_aside() {
  std::shared_ptr<Slots> kept(new Slots, [self = shared_from_this()](Slots* slots) {
    const std::unique_ptr<Slots> owner(slots);
    const std::lock_guard lock(self->mutex_);
    self->spare_.push_back(std::move(*slots));
  });
  trade(*kept);
  return kept;
}

void SwapSpace::trade(Slots& slots) {
  const std::lock_guard lock(mutex_);
  slots_.swap(slots);
  ++generation_;
}

std::shared_ptr<SwapSpace> make_swap_space(Device device, const std::filesystem::path& folder) {
  if (!target_of(device).uses_host_memory) return std::make_shared<PinnedSpace>(device.backend());
  return make_swap_file(folder);
}

}  // namespace tandem
