#pragma once

#include <memory>

#include "runtime/backend.h"
#include "tandem/tensor.h"

namespace tandem {

// Copies one input of the next batch through pinned memory, while the device works on this batch.
class InputStage {
 public:
  InputStage(Device device, int64_t most_bytes);
  ~InputStage();
  InputStage(const InputStage&) = delete;
  InputStage& operator=(const InputStage&) = delete;

  // Sets memory aside. The copy will run beside whatever is queued after this call.
  void reserve(const TensorType& type);
  void start_copy(const void* host);
  // Work that is queued from now on finds the copy done.
  Tensor take();

 private:
  Device device_;
  std::shared_ptr<std::byte[]> pinned_;
  Tensor tensor_;
  std::unique_ptr<Event> reserved_;
  std::unique_ptr<Event> copied_;
};

}  // namespace tandem
