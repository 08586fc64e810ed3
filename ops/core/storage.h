// Reading and writing a concrete tensor's memory, whoever owns it.
#pragma once

#include <optional>

#include "ops/core/tensor_impl.h"

namespace tandem {

// What a tensor that `borrow` made knows of the caller's memory.
struct Loan {
  // Where its elements lie in its buffer. None if they fill it, as its type says.
  std::optional<Shape> strides;
  int64_t offset = 0;
  bool is_writable = true;
};

// The values, laid out as the type says: the tensor's own buffer, or a copy of a strided one.
std::shared_ptr<Buffer> dense_values(const Tensor& tensor);
// The same, but never in the caller's memory.
std::shared_ptr<Buffer> owned_values(const Tensor& tensor);

// The same as the first, to be written over. Tensors that shared them keep the old ones. Give the
// result to `finish_write` once the writing is queued.
std::shared_ptr<Buffer> values_to_write(const Tensor& tensor);
void finish_write(const Tensor& tensor, Buffer& written);

}  // namespace tandem
