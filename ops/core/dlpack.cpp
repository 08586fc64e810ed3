#include <dlpack/dlpack.h>

#include "ops/core/apply.h"
#include "ops/core/storage.h"
#include "runtime/device_names.h"
#include "tandem/borrow.h"

namespace tandem {
namespace {

DLDataType dlpack_type(DType dtype) {
  const DLDataTypeCode code = dtype == DType::kBool   ? kDLBool
                              : dtype == DType::kBF16 ? kDLBfloat
                              : is_float(dtype)       ? kDLFloat
                              : is_unsigned(dtype)    ? kDLUInt
                                                      : kDLInt;
  return {static_cast<uint8_t>(code), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

DType dtype_of(DLDataType given) {
  for (int number = 0; number < kDTypeCount && given.lanes == 1; ++number) {
    const DLDataType own = dlpack_type(static_cast<DType>(number));
    if (own.code == given.code && own.bits == given.bits) return static_cast<DType>(number);
  }
  fail("from_dlpack: Tandem has no element type of code {} with {} bits and {} lanes", given.code,
       given.bits, given.lanes);
}

struct Export {
  std::shared_ptr<Buffer> buffer;
  Shape shape;
  Shape strides;
  DLManagedTensorVersioned managed;
};

}  // namespace

Tensor from_dlpack(DLManagedTensorVersioned* tensor) {
  if (tensor == nullptr) fail("from_dlpack: the tensor is null");
  std::shared_ptr<DLManagedTensorVersioned> owner(tensor, [](DLManagedTensorVersioned* self) {
    if (self->deleter != nullptr) self->deleter(self);
  });
  if (tensor->version.major != DLPACK_MAJOR_VERSION) {
    fail("from_dlpack: the tensor is of version {}, and Tandem reads version {}",
         tensor->version.major, DLPACK_MAJOR_VERSION);
  }
  const DLTensor& given = tensor->dl_tensor;
  if (given.ndim < 0 || given.ndim > TensorType::kMaxRank)
    fail("from_dlpack: a tensor has at most {} axes, not {}", TensorType::kMaxRank, given.ndim);
  const TensorType type(dtype_of(given.dtype), Shape(given.shape, given.shape + given.ndim));
  return borrow(
      type, static_cast<std::byte*>(given.data) + given.byte_offset,
      {.device = device_of_dlpack({given.device.device_type, given.device.device_id}),
       .strides =
           given.strides != nullptr ? Shape(given.strides, given.strides + given.ndim) : Shape(),
       .owner = std::move(owner),
       .is_read_only = (tensor->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0});
}

DLManagedTensorVersioned* to_dlpack(const Tensor& tensor) {
  if (op_context().recorder != nullptr)
    fail("to_dlpack: {} has no values while a function is being traced", tensor.type());
  const auto [device_type, device_number] = dlpack_of(tensor.device());
  const std::shared_ptr<const Loan>& loan = tensor.impl()->loan;
  // What only shares borrowed memory may not pass on a right to write there.
  auto lent =
      std::make_unique<Export>(loan ? buffer_of(tensor) : owned_values(tensor), tensor.shape(),
                               loan && loan->strides ? *loan->strides : tensor.type().strides());
  lent->buffer->note_lent();
  lent->managed = {
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .manager_ctx = lent.get(),
      .deleter =
          [](DLManagedTensorVersioned* self) { delete static_cast<Export*>(self->manager_ctx); },
      .flags = loan && !loan->is_writable ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
      .dl_tensor = {
          .data = lent->buffer->data() + (loan ? loan->offset : 0) * size_of(tensor.dtype()),
          .device = {static_cast<DLDeviceType>(device_type), device_number},
          .ndim = tensor.type().rank(),
          .dtype = dlpack_type(tensor.dtype()),
          .shape = lent->shape.data(),
          .strides = lent->strides.data()}};
  return &lent.release()->managed;
}

}  // namespace tandem
