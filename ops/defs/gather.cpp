#include "ops/defs/gather.h"

#include <numeric>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {

Types Gather::infer(TypeSpan in) const {
  const TensorType& table = in[0];
  const TensorType& indices = in[1];
  if (indices != TensorType(DType::kI64, indices.shape()) ||
      (indices.rank() != 1 && table.layout() != Layout::kRowMajor)) {
    fail("gather: the indices {} do not suit {}", indices, table);
  }
  Shape shape = table.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return {{table.dtype(), shape, table.layout()}};
}

Tensors Gather::vjp(const Saved& saved, TensorSpan dy) const {
  const DType summed = scalar_type(dy[0].dtype());
  return {apply_one(Scatter{axis, saved.input_types[0].with(summed)},
                    {cast(dy[0], summed), saved.inputs[1]})};
}

Tensor counting(int64_t size, Device device) {
  std::vector<int64_t> numbers(size);
  std::iota(numbers.begin(), numbers.end(), 0);
  return Tensor::from_memory({DType::kI64, {size}}, numbers.data(), device);
}

Tensor gather(const Tensor& table, const Tensor& indices, int axis) {
  axis = require_axis("gather", table.type(), axis);
  if (!is_integer(indices.dtype())) fail("gather: the indices {} are not integers", indices.type());
  return apply_one(Gather{axis},
                   {indices.type().rank() == 1 ? table : to_layout(table, Layout::kRowMajor),
                    to_layout(cast(indices, DType::kI64), Layout::kRowMajor)});
}

}  // namespace tandem
