// Where tensors wait outside a device's memory.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "runtime/backend.h"

namespace tandem {

// Holds one tensor. Each copy runs beside the stream's later work, until `wait`.
class SwapSlot {
 public:
  virtual ~SwapSlot() = default;
  virtual void start_out(Stream& stream, const void* data, int64_t bytes) = 0;
  virtual void start_in(Stream& stream, void* data, int64_t bytes) = 0;
  // Throws if the copy failed.
  virtual void wait(Stream& stream) = 0;
};

// Takes nothing until a slot is asked for. Steps that never run at once may share it.
class SwapSpace : public std::enable_shared_from_this<SwapSpace> {
 public:
  struct Entry {
    int64_t bytes = 0;
    std::shared_ptr<SwapSlot> slot;
  };
  using Slots = std::map<int, Entry>;

  virtual ~SwapSpace() = default;
  // The one of that number, unless that is too small. Any thread may ask.
  std::shared_ptr<SwapSlot> slot(int number, int64_t bytes);
  // Takes the slots away with what they hold, for as long as the result lives. Steps that run
  // meanwhile get others.
  std::shared_ptr<Slots> set_aside();
  // Exchanges its slots for those. Call it again afterwards.
  void trade(Slots& slots);
  // While this stays the same, so does the slot of each number.
  int64_t generation() const { return generation_; }
  // What its slots have, and what further ones could take.
  int64_t capacity() const { return taken_ + available_bytes(); }

 private:
  virtual int64_t available_bytes() const = 0;
  virtual std::shared_ptr<SwapSlot> make_slot(int64_t bytes) = 0;

  std::mutex mutex_;
  Slots slots_;
  std::vector<Slots> spare_;
  int64_t taken_ = 0;
  int64_t generation_ = 0;
};

// Pinned host memory for a GPU, and otherwise a file in the folder.
std::shared_ptr<SwapSpace> make_swap_space(Device device, const std::filesystem::path& folder);

}  // namespace tandem
