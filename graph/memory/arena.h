#pragma once

#include <memory>
#include <mutex>

#include "runtime/buffer.h"

namespace tandem {

// Nothing in an arena outlives a step, so a session's graphs on a device share one. A training
// step, its short last batch and validation then cost the memory of the largest alone.
class Arena {
 public:
  // It lives as long as someone holds it.
  static std::shared_ptr<Arena> of(Device device);

  explicit Arena(Device device) : device_(device) {}

  // Hold this from `reserve` until the step's work is on the stream.
  std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  // Allocates only when the arena has to grow.
  std::byte* reserve(int64_t bytes);
  int64_t bytes() const { return buffer_ ? buffer_->bytes() : 0; }

 private:
  Device device_;
  std::mutex mutex_;
  std::unique_ptr<Buffer> buffer_;
};

}  // namespace tandem
