#include "graph/memory/arena.h"

#include "runtime/session.h"

namespace tandem {

std::shared_ptr<Arena> Arena::of(Device device) {
  static std::mutex mutex;
  const std::lock_guard guard(mutex);
  std::weak_ptr<void>& known = current_session().on(device.backend()).arena;
  std::shared_ptr<Arena> arena = std::static_pointer_cast<Arena>(known.lock());
  if (!arena) known = arena = std::make_shared<Arena>(device);
  return arena;
}

std::byte* Arena::reserve(int64_t bytes) {
  if (!buffer_ || buffer_->bytes() < bytes) {
    buffer_.reset();
    device_.backend().allocator().trim();
    buffer_ = std::make_unique<Buffer>(device_, bytes, TensorLabel{"arena", Role::kArena});
  }
  return buffer_->data();
}

}  // namespace tandem
