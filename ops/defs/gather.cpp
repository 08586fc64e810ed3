#include "ops/defs/gather.h"

#include "ops/apply.h"
#include "ops/defs/checks.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// An f32 counts exactly this far.
constexpr int64_t kMostEntries = 1 << 24;

}  // namespace

Types Gather::infer(TypeSpan in) const {
  const TensorType& table = in[0];
  const TensorType& indices = in[1];
  if (table.dim(axis) > kMostEntries)
    fail("gather: axis {} of {} has more than 2^24 entries", axis, table);
  if (indices != TensorType(DType::kF32, indices.shape()) ||
      (indices.rank() != 1 && table.layout() != Layout::kRowMajor)) {
    fail("gather: the indices {} do not suit {}", indices, table);
  }
  Shape shape = table.shape();
  shape.insert(shape.erase(shape.begin() + axis), indices.shape().begin(), indices.shape().end());
  return {{table.dtype(), shape, table.layout()}};
}

Tensors Gather::vjp(const Saved& saved, TensorSpan dy) const {
  return {apply_one(GatherGrad{axis, saved.input_types[0].with(DType::kF32)},
                    {cast(dy[0], DType::kF32), saved.inputs[1]})};
}

Types GatherGrad::infer(TypeSpan in) const {
  const TensorType result = Gather{axis}.infer(Types{table, in[1]})[0];
  if (in[0] != result) fail("{}: the gradient is {}, but the result was {}", kName, in[0], result);
  return {table};
}

Tensor gather(const Tensor& table, const Tensor& indices, int axis) {
  axis = require_axis("gather", table.type(), axis);
  return apply_one(Gather{axis},
                   {indices.type().rank() == 1 ? table : to_layout(table, Layout::kRowMajor),
                    to_layout(cast(indices.detach(), DType::kF32), Layout::kRowMajor)});
}

}  // namespace tandem
