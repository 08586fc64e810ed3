// Tensors in memory that the caller owns, and the exchange of tensors through DLPack.
#pragma once

#include <memory>

#include "tandem/tensor.h"

// From <dlpack/dlpack.h>, version 1.
struct DLManagedTensorVersioned;

namespace tandem {

struct BorrowOptions {
  Device device;
  // In elements, one for each axis. By default those of the type.
  Shape strides;
  // Held for as long as any tensor uses the memory. Without one, the caller keeps it alive.
  std::shared_ptr<void> owner;
  bool is_read_only = false;
};

// A window on the caller's memory: each op reads what is there at the time, and `assign` writes
// there, also inside a compiled function. Leave it unchanged between a forward pass and its
// backward pass, and do not write through one window what a step reads through another.
//
// Row-major and channels-last memory is used where it lies, and the strides decide the layout. Any
// other, and on a GPU any that does not start at a multiple of 256 bytes, is copied at each use.
Tensor borrow(const TensorType& type, void* data, BorrowOptions options = {});

// Borrows likewise. It calls the deleter when the memory is no longer used, or if it throws.
Tensor from_dlpack(DLManagedTensorVersioned* tensor);

// Lends the tensor's memory until the result's deleter is called. On a GPU, its values are ready in
// the order of the current stream. Tandem does not write there again, unless it is borrowed memory.
DLManagedTensorVersioned* to_dlpack(const Tensor& tensor);

}  // namespace tandem
