#include "ops/defs/reduce.h"

#include <algorithm>
#include <numeric>

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/convert.h"
#include "ops/defs/elemwise.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

Tensor reduce(Reducer reducer, const Tensor& x, std::vector<int> axes, KeepDims keep) {
  for (int& axis : axes) axis = require_axis(format_as(reducer), x.type(), axis);
  std::ranges::sort(axes);
  if (const auto twice = std::ranges::adjacent_find(axes); twice != axes.end()) {
    fail("{}: axis {} of {} is named twice", reducer, *twice, x.type());
  }
  Tensor result = apply_one(Reduce{reducer, axes}, {x});
  if (keep == KeepDims::kYes) return result;
  Shape rest;
  for (int axis = 0; axis < x.type().rank(); ++axis) {
    if (!std::ranges::binary_search(axes, axis)) rest.push_back(x.dim(axis));
  }
  return reshape(result, rest);
}

std::vector<int> all_axes(const Tensor& x) {
  std::vector<int> axes(x.type().rank());
  std::iota(axes.begin(), axes.end(), 0);
  return axes;
}

}  // namespace

Types Reduce::infer(TypeSpan in) const {
  const DType given = in[0].dtype();
  const DType dtype =
      given == DType::kBool || given == DType::kU8 ? DType::kF32 : scalar_type(given);
  if (is_integer(dtype) && reducer != Reducer::kSum && reducer != Reducer::kMax)
    fail("{}: cast {} to a floating-point type first", name(), in[0]);
  Shape shape = in[0].shape();
  for (const int axis : axes) shape[require_axis(name(), in[0], axis)] = 1;
  return {{dtype, shape, in[0].layout()}};
}

Tensors Reduce::vjp(const Saved& saved, TensorSpan dy) const {
  const TensorType& input = saved.input_types[0];
  switch (reducer) {
    case Reducer::kSum:
      return {convert(dy[0], input)};
    case Reducer::kMean: {
      const int64_t count = input.elements() / dy[0].type().elements();
      return {convert(dy[0] / scalar_like(count, dy[0]), input)};
    }
    case Reducer::kMax: {
      // Ties share the gradient.
      const Tensor is_max = equal(saved.inputs[0], saved.outputs[0]);
      return {is_max * (dy[0] / sum(is_max, axes, KeepDims::kYes))};
    }
    case Reducer::kVariance:
      break;
  }
  fail("grad: {} has no gradient", name());
}

Tensor sum(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  return reduce(Reducer::kSum, x, axes, keep);
}

Tensor mean(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  return reduce(Reducer::kMean, x, axes, keep);
}

Tensor max(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  if (x.dtype() != DType::kU64) return reduce(Reducer::kMax, x, axes, keep);
  // Integers are compared as i64, where flipping the highest bit gives the same order.
  const Tensor highest_bit = scalar_like(uint64_t{1} << 63, x);
  return reduce(Reducer::kMax, x + highest_bit, axes, keep) + highest_bit;
}

Tensor sum(const Tensor& x) { return sum(x, all_axes(x)); }

Tensor mean(const Tensor& x) { return mean(x, all_axes(x)); }

}  // namespace tandem
