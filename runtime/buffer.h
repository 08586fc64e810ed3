#pragma once

#include <atomic>

#include "runtime/backend.h"

namespace tandem {

// Bytes on a device: the current session's, or borrowed from the caller.
class Buffer {
 public:
  Buffer(Device device, int64_t bytes, TensorLabel label = {});
  // `owner` keeps the memory alive.
  Buffer(Device device, int64_t bytes, std::byte* data, std::shared_ptr<void> owner)
      : device_(device), bytes_(bytes), data_(data), owner_(std::move(owner)) {}
  ~Buffer();
  Buffer(const Buffer&) = delete;
  Buffer& operator=(const Buffer&) = delete;

  Device device() const { return device_; }
  int64_t bytes() const { return bytes_; }
  std::byte* data() const { return data_; }
  bool is_borrowed() const { return !allocator_; }
  // Whether the current session's figures count it.
  bool is_counted() const { return allocator_.get() == &device_.backend().allocator(); }

  // Borrowed memory takes no label.
  TensorLabel label() const { return allocator_ ? allocator_->label_of(data_) : TensorLabel(); }
  void relabel(const std::function<void(TensorLabel&)>& change) const {
    if (allocator_) allocator_->relabel(data_, change);
  }

  std::shared_ptr<Buffer> copy() const;
  // Of a borrowed buffer: the result has the caller's memory, and this one goes on as a copy.
  std::shared_ptr<Buffer> pass_on_loan();

  // What is made from its values holds for as long as this stays the same. It never does if the
  // caller can write to the memory.
  int64_t version() { return is_borrowed() || is_lent_ ? ++version_ : version_.load(); }
  void note_write() { ++version_; }
  void note_lent() { is_lent_ = true; }

 private:
  Device device_;
  int64_t bytes_;
  std::shared_ptr<CachingAllocator> allocator_;
  std::byte* data_;
  std::shared_ptr<void> owner_;
  std::atomic<int64_t> version_ = 0;
  std::atomic<bool> is_lent_ = false;
};

}  // namespace tandem
