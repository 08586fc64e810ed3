#pragma once

#include <memory>

#include "runtime/buffer.h"
#include "tandem/tensor.h"

namespace tandem {

struct Loan;
struct TapeNode;

// Where a tensor's gradient goes: to one output of a taped call.
struct TapeEdge {
  std::shared_ptr<TapeNode> node;
  int output = 0;
};

struct TensorImpl {
  TensorType type;
  Device device;
  // Null if the tensor is traced or was donated. Shared buffers are never written: whoever would,
  // copies first.
  std::shared_ptr<Buffer> buffer;
  // For a traced tensor: which trace it belongs to, and which of its values it is.
  uint64_t trace = 0;
  int value = -1;
  TapeEdge tape;
  // Set if `borrow` made it. Its values are then those that `dense_values` gives.
  std::shared_ptr<const Loan> loan;
};

inline Tensor make_tensor(TensorImpl impl) {
  return Tensor(std::make_shared<TensorImpl>(std::move(impl)));
}

// Its values are undefined.
inline Tensor allocate_tensor(const TensorType& type, Device device, TensorLabel label = {}) {
  return make_tensor(
      {type, device, std::make_shared<Buffer>(device, type.bytes(), std::move(label))});
}

// Weights and optimiser state keep their label through `assign`. A traced tensor takes none.
void label_tensor(const Tensor& tensor, const TensorLabel& label);

// What the current session counts for it.
int64_t counted_bytes(const Tensor& tensor);

// Throws for a traced tensor, and for one that was donated.
const std::shared_ptr<Buffer>& buffer_of(const Tensor& tensor);

}  // namespace tandem
