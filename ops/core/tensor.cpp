#include "ops/core/apply.h"
#include "ops/core/storage.h"
#include "ops/core/tape.h"
#include "ops/defs/convert.h"

namespace tandem {

const std::shared_ptr<Buffer>& buffer_of(const Tensor& tensor) {
  if (!tensor.impl()->buffer) {
    if (tensor.impl()->trace == 0)
      fail("the tensor {} was donated to a compiled function, and has no values", tensor.type());
    fail(
        "the traced tensor {} is used outside the call that made it. Return it from the compiled "
        "function, or assign it to a tensor made beforehand.",
        tensor.type());
  }
  return tensor.impl()->buffer;
}

int64_t counted_bytes(const Tensor& tensor) {
  return buffer_of(tensor)->is_counted() ? round_up(tensor.type().bytes(), kAlignment) : 0;
}

void label_tensor(const Tensor& tensor, const TensorLabel& label) {
  if (const auto& buffer = tensor.impl()->buffer)
    buffer->relabel([&](TensorLabel& old) { old = label; });
}

Tensor Tensor::from_values(const TensorType& type, std::span<const float> values, Device device) {
  if (values.size() != type.elements()) {
    fail("from_values: {} needs {} values, but got {}", type, type.elements(), values.size());
  }
  if (type == TensorType(DType::kF32, type.shape()))
    return from_memory(type, values.data(), device);
  std::vector<std::byte> memory(type.bytes());
  for_each_element(type, [&](int64_t position, int64_t offset) {
    store_element(memory.data(), type.dtype(), offset, values[position]);
  });
  return from_memory(type, memory.data(), device);
}

Tensor Tensor::from_memory(const TensorType& type, const void* data, Device device) {
  Tensor tensor = allocate_tensor(type, device);
  device.backend().stream().upload(buffer_of(tensor)->data(), data, type.bytes());
  return tensor;
}

const std::shared_ptr<TensorImpl>& Tensor::impl() const {
  if (!impl_) fail("an undefined tensor is used: it was never given a value");
  return impl_;
}

const TensorType& Tensor::type() const { return impl()->type; }

Device Tensor::device() const { return impl()->device; }

void Tensor::to_memory(void* data) const {
  // Even a captured tensor is refused: the value read now would be frozen into the graph.
  if (op_context().recorder != nullptr) {
    fail(
        "the values of {} are read while a function is being traced. Return the tensor from the "
        "compiled function, and read it after the call.",
        type());
  }
  device().backend().stream().download(data, dense_values(*this)->data(), type().bytes());
}

std::vector<float> Tensor::values() const {
  std::vector<std::byte> memory(type().bytes());
  to_memory(memory.data());
  std::vector<float> result(type().elements());
  const DType stored = dtype();
  for_each_element(type(), [&](int64_t position, int64_t offset) {
    result[position] = static_cast<float>(load_element(memory.data(), stored, offset));
  });
  return result;
}

float Tensor::item() const {
  if (type().elements() != 1) fail("item: {} has more than one element", type());
  return values()[0];
}

Tensor& Tensor::require_grad() {
  if (!is_float(dtype())) fail("require_grad: {} is not a floating-point tensor", type());
  if (!requires_grad()) impl_->tape = make_leaf(type());
  return *this;
}

bool Tensor::requires_grad() const { return impl()->tape.node != nullptr; }

Tensor Tensor::detach() const {
  Recorder* recorder = op_context().recorder;
  TensorImpl copy = *(recorder != nullptr ? recorder->resolve(*this) : *this).impl();
  copy.tape = {};
  if (std::exchange(copy.loan, nullptr)) copy.buffer = dense_values(*this);
  return make_tensor(std::move(copy));
}

void Tensor::assign(const Tensor& value) {
  if (value.shape() != shape() || value.device() != device()) {
    fail("assign: {} on {} cannot take the value {} on {}", type(), device().name(), value.type(),
         value.device().name());
  }
  const Tensor converted = convert(value.detach(), type());
  if (!is_leaf(impl_->tape)) impl_->tape = {};
  if (Recorder* recorder = op_context().recorder; recorder == nullptr && impl_->loan) {
    const std::shared_ptr<Buffer> target = values_to_write(*this);
    // The value may be another window on the same memory.
    device().backend().stream().copy(target->data(), owned_values(converted)->data(),
                                     type().bytes());
    finish_write(*this, *target);
  } else if (recorder == nullptr) {
    const TensorLabel label = impl_->buffer ? impl_->buffer->label() : TensorLabel();
    impl_->buffer = owned_values(converted);
    if (label.role == Role::kWeights || label.role == Role::kOptimizerState)
      label_tensor(*this, label);
  } else if (impl_->buffer) {
    recorder->assign(*this, converted);
  } else {
    impl_->trace = converted.impl()->trace;
    impl_->value = converted.impl()->value;
  }
}

}  // namespace tandem
