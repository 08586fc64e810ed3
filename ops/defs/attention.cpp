#include "ops/defs/attention.h"

#include <algorithm>
#include <cmath>

#include "ops/core/apply.h"
#include "ops/defs/elemwise.h"
#include "runtime/backend.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// These keep the offsets within a head in 32 bits.
constexpr int64_t kMostKeys = 1 << 18;
constexpr int64_t kLargestHead = 1024;

Heads dense_heads(const Shape& shape) {
  return {shape, {0, TensorType(DType::kF32, shape).strides()}};
}

Tensor by_head(const Tensor& by_token) { return transpose(by_token, {0, 2, 1, 3}); }

bool suits_attention(const AttentionInputs& in) {
  const auto is_heads = [](const Tensor& x) {
    return x.type().rank() == 4 && is_single_or_half(x.dtype()) && x.dim(3) <= kLargestHead;
  };
  const auto& [q, k, v, mask, draw] = in;
  if (!target_of(q.device()).has_fused_attention || !is_heads(q) || !is_heads(k) || !is_heads(v))
    return false;
  if (k.dim(0) != q.dim(0) || q.dim(1) % k.dim(1) != 0 || k.dim(2) > kMostKeys ||
      k.dim(3) != q.dim(3) || v.shape() != Shape{k.dim(0), k.dim(1), k.dim(2), v.dim(3)})
    return false;
  if (!mask.defined()) return true;
  const int rank = mask.type().rank();
  if (mask.requires_grad() || rank < 1 || rank > 4 || mask.shape().back() != k.dim(2)) return false;
  for (int axis = 0; axis + 1 < rank; ++axis) {
    if (mask.dim(axis) != 1 && mask.dim(axis) != q.dim(4 - rank + axis)) return false;
  }
  return true;
}

}  // namespace

Heads Heads::by_token(const Shape& shape) {
  return {shape, {0, {shape[1] * shape[2] * shape[3], shape[3], shape[1] * shape[3], 1}}};
}

std::string format_as(const Heads& heads) {
  return fmt::format("{} at {}+{}", format_shape(heads.shape), heads.place.offset,
                     format_shape(heads.place.strides));
}

Heads Attention::result() const {
  Shape shape = operands[kQueries].shape;
  shape[3] = operands[kValues].shape[3];
  return Heads::by_token(shape);
}

Types Attention::infer(TypeSpan in) const {
  const DType dtype = in[0].dtype();
  const auto check = [&](const Heads& heads, const TensorType& type, DType wanted) {
    const Shape& shape = heads.shape;
    if (type.dtype() != wanted ||
        heads.offset(shape[0] - 1, shape[1] - 1, shape[2] - 1) + shape[3] > type.elements())
      fail("{}: {} does not hold {} {}", name(), type, wanted, heads);
  };
  TANDEM_CHECK(in.size() == operands.size() + (mask ? 1 : 0) + (options.dropout > 0 ? 1 : 0));
  for (size_t i = 0; i < operands.size(); ++i) check(operands[i], in[i], dtype);
  if (mask) check(*mask, in[operands.size()], DType::kF32);
  if (!is_gradient()) return {result().type_by_token(dtype)};
  return {operands[kQueries].type_by_token(dtype), operands[kKeys].type_by_token(dtype),
          operands[kValues].type_by_token(dtype)};
}

Tensors Attention::vjp(const Saved& saved, TensorSpan dy) const {
  Attention backward = *this;
  backward.operands.push_back(result());
  Tensors inputs = saved.inputs;
  inputs.insert(inputs.begin() + kGradient, dy[0]);
  Tensors gradients = apply_op(backward, std::move(inputs));
  for (Tensor& gradient : gradients) gradient = by_head(gradient);
  return gradients;
}

// Without the scores that the gradient computes again, and those that no query sees.
Cost Attention::cost(TypeSpan, TypeSpan) const {
  const Shape& queries = operands[kQueries].shape;
  const Shape& values = operands[kValues].shape;
  const int64_t early = options.is_causal ? std::min(queries[2], values[2]) : 0;
  const int64_t scores = early * (early + 1) / 2 + (queries[2] - early) * values[2];
  return {.flops = (is_gradient() ? 4 : 2) * queries[0] * queries[1] * scores *
                   (queries[3] + values[3])};
}

std::optional<Tensor> fused_attention(AttentionInputs in, const AttentionOptions& options) {
  if (!suits_attention(in)) return std::nullopt;
  const DType dtype =
      op_context().autocast != DType::kF32 ? op_context().autocast : in.values.dtype();
  if (dtype == DType::kF16) return std::nullopt;
  Attention op{options};
  Tensors inputs;
  for (const Tensor* x : {&in.queries, &in.keys, &in.values}) {
    inputs.push_back(convert(*x, {dtype, x->shape()}));
    op.operands.push_back(dense_heads(x->shape()));
  }
  if (in.mask.defined()) {
    if (in.mask.dtype() == DType::kBool)
      in.mask = where(in.mask, scalar(0, in.mask), scalar(-INFINITY, in.mask));
    Shape shape = in.mask.shape();
    inputs.push_back(convert(in.mask, {DType::kF32, shape}));
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    op.mask = dense_heads(shape);
    for (int axis = 0; axis < 3; ++axis) op.mask->place.strides[axis] *= shape[axis] > 1 ? 1 : 0;
  }
  if (options.dropout > 0) inputs.push_back(in.draw);
  return apply_one(op, std::move(inputs));
}

}  // namespace tandem
