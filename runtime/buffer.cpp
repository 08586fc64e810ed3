#include "runtime/buffer.h"

#include "runtime/session.h"

namespace tandem {

Buffer::Buffer(Device device, int64_t bytes, TensorLabel label)
    : device_(device),
      bytes_(bytes),
      allocator_(current_session().on(device.backend()).allocator),
      data_(allocator_->allocate(bytes, std::move(label))) {}

Buffer::~Buffer() {
  if (allocator_) allocator_->free(data_);
}

std::shared_ptr<Buffer> Buffer::copy() const {
  auto other = std::make_shared<Buffer>(device_, bytes_, label());
  device_.backend().stream().copy(other->data_, data_, bytes_);
  return other;
}

std::shared_ptr<Buffer> Buffer::pass_on_loan() {
  std::shared_ptr<Buffer> other = copy();
  std::swap(allocator_, other->allocator_);
  std::swap(data_, other->data_);
  // Both keep the owner, since this one may have been lent on under its old address.
  other->owner_ = owner_;
  return other;
}

}  // namespace tandem
