#include "ops/core/storage.h"

#include "ops/defs/rearrange.h"
#include "ops/eager.h"

namespace tandem {
namespace {

bool is_strided(const Tensor& tensor) {
  return tensor.impl()->loan && tensor.impl()->loan->strides;
}

enum class Way : uint8_t { kGather, kScatter };

void copy_strided(const Tensor& tensor, const Buffer& dense, Way way) {
  const Buffer& lent = *buffer_of(tensor);
  struct End {
    TensorType type;
    Box::Side side;
    void* data;
  };
  End from{{tensor.dtype(), {lent.bytes() / size_of(tensor.dtype())}},
           {tensor.impl()->loan->offset, *tensor.impl()->loan->strides},
           lent.data()};
  End to{tensor.type(), {0, tensor.type().strides()}, dense.data()};
  if (way == Way::kScatter) std::swap(from, to);
  const Rearrange op{
      .to = to.type, .boxes = {{tensor.shape(), from.side, to.side}}, .fills = false};
  const PreparedKernel& copy =
      current_executor().prepare({op, {from.type}, {to.type}, tensor.device()}, "");
  copy.kernel->run({{&from.data, 1}, {&to.data, 1}, nullptr, tensor.device().backend().stream()});
}

}  // namespace

std::shared_ptr<Buffer> dense_values(const Tensor& tensor) {
  if (!is_strided(tensor)) return buffer_of(tensor);
  auto dense = std::make_shared<Buffer>(tensor.device(), tensor.type().bytes(),
                                        TensorLabel{"a strided tensor's copy", Role::kInputs});
  copy_strided(tensor, *dense, Way::kGather);
  return dense;
}

std::shared_ptr<Buffer> owned_values(const Tensor& tensor) {
  std::shared_ptr<Buffer> values = dense_values(tensor);
  return values->is_borrowed() ? values->copy() : values;
}

std::shared_ptr<Buffer> values_to_write(const Tensor& tensor) {
  const bool is_shared = buffer_of(tensor).use_count() > 1;
  const std::shared_ptr<const Loan>& loan = tensor.impl()->loan;
  std::shared_ptr<Buffer>& buffer = tensor.impl()->buffer;
  if (loan && !loan->is_writable) {
    fail("the borrowed tensor {} cannot be written: it is read-only, or its elements overlap",
         tensor.type());
  }
  if (loan && is_shared && !is_strided(tensor)) buffer = buffer->pass_on_loan();
  if (!loan && (is_shared || buffer->is_borrowed())) buffer = buffer->copy();
  return dense_values(tensor);
}

void finish_write(const Tensor& tensor, Buffer& written) {
  written.note_write();
  if (is_strided(tensor)) copy_strided(tensor, written, Way::kScatter);
}

}  // namespace tandem
