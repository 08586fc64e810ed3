#include "integration/training/input_stage.h"

#include <algorithm>
#include <cstring>

#include "ops/core/tensor_impl.h"
#include "runtime/threads.h"
#include "runtime/types.h"

namespace tandem {
namespace {

// One thread copies more slowly than a GPU trains.
constexpr int64_t kBytesInTask = 4 << 20;

}  // namespace

InputStage::InputStage(Device device, int64_t most_bytes)
    : device_(device), pinned_(device.backend().allocate_pinned(most_bytes)) {}

// Freeing pinned memory waits for the copy, which must end before the tensor's memory is reused.
InputStage::~InputStage() { pinned_.reset(); }

void InputStage::reserve(const TensorType& type) {
  take();
  tensor_ = allocate_tensor(type, device_);
  reserved_ = device_.backend().stream().record();
}

void InputStage::start_copy(const void* host) {
  if (copied_) copied_->synchronize();
  const int64_t bytes = tensor_.type().bytes();
  parallel_for(cpu_threads(), ceil_div(bytes, kBytesInTask), [&](int64_t task, int) {
    const int64_t at = task * kBytesInTask;
    std::memcpy(pinned_.get() + at, static_cast<const std::byte*>(host) + at,
                std::min(kBytesInTask, bytes - at));
  });
  copied_ = device_.backend().stream().upload_beside(buffer_of(tensor_)->data(), pinned_.get(),
                                                     bytes, *reserved_);
}

Tensor InputStage::take() {
  if (copied_) device_.backend().stream().wait(*copied_);
  return std::exchange(tensor_, {});
}

}  // namespace tandem
