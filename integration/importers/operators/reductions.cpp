#include "integration/importers/operators/table.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "ops/defs/ranking.h"
#include "ops/defs/rearrange.h"

namespace tandem::imported {
namespace {

using Reduction = Tensor (*)(const Tensor&, const std::vector<int>&, KeepDims);

Tensor min(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  return mirrored(max(mirrored(x), axes, keep));
}

// That of integers is cut towards zero.
Tensor reduce_mean(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  if (is_float(x.dtype())) return mean(x, axes, keep);
  const Tensor total = sum(x, axes, keep);
  return total / scalar_like(x.type().elements() / total.type().elements(), total);
}

Tensor as_floats(const Tensor& x) {
  return cast(x, is_single_or_half(x.dtype()) ? DType::kF32 : DType::kF64);
}

// At zero the root has no slope, and the gradient is taken as zero.
Tensor norm(const Tensor& given, const std::vector<int>& axes, KeepDims keep) {
  const Tensor x = as_floats(given);
  const Tensor squares = sum(x * x, axes, keep);
  const Tensor is_zero = equal(squares, full({}, 0, x.device()));
  return sqrt(squares + is_zero) * (1 - is_zero);
}

Tensor sum_of_sizes(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  return sum(abs(x), axes, keep);
}

Tensor sum_of_squares(const Tensor& given, const std::vector<int>& axes, KeepDims keep) {
  const Tensor x = cast(given, scalar_type(given.dtype()));
  return sum(x * x, axes, keep);
}

Tensor log_of_sum(const Tensor& x, const std::vector<int>& axes, KeepDims keep) {
  return log(sum(as_floats(x), axes, keep));
}

// Taking an infinite maximum off would give NaN.
Tensor log_of_sum_of_powers(const Tensor& given, const std::vector<int>& axes, KeepDims keep) {
  const Tensor x = as_floats(given);
  const Tensor largest = max(x.detach(), axes, KeepDims::kYes);
  const Tensor shift = where(equal(abs(largest), scalar(INFINITY, x)), scalar(0, x), largest);
  const Tensor rest = log(sum(exp(x - shift), axes, keep));
  return rest + reshape(shift, rest.shape());
}

// Each round multiplies the two halves of an axis.
Tensor product_over(const Tensor& given, const std::vector<int>& axes, KeepDims keep) {
  Tensor x = cast(given, scalar_type(given.dtype()));
  Shape rest;
  for (int axis = 0; axis < given.type().rank(); ++axis) {
    if (std::ranges::count(axes, axis) == 0) rest.push_back(x.dim(axis));
  }
  for (const int axis : axes) {
    while (x.dim(axis) > 1) {
      std::vector<AxisRun> runs = whole_runs(x.shape());
      runs[axis].start = runs[axis].size = ceil_div(x.dim(axis), 2);
      const Tensor second = window(x, runs, 1);
      x = slice(x, axis, {0, second.dim(axis)}) * second;
    }
  }
  return keep == KeepDims::kYes ? x : reshape(x, rest);
}

Tensor hardmax(const Tensor& x, int axis) {
  Shape along(x.type().rank() - axis, 1);
  along[0] = x.dim(axis);
  const Tensor places = argmax(x, axis);
  return equal(places, reshape(counting(x.dim(axis), x.device()), along));
}

template <Reduction kReduce>
Values reduce(const Call& call) {
  const Value& x = call.input(0);
  Shape axes = call.sizes("axes", 1, Shape());
  if (axes.empty() && !call.flag("noop_with_empty_axes")) axes = all_axes(x.rank());
  // Short integers and truths are reduced as i64, and the result is converted back.
  const bool widens = !is_float(x.type()) && x.type() != DType::kU64;
  return call.result(kReduce(widens ? cast(call.operand(0), DType::kI64) : call.operand(0),
                             axes_of(axes, x.rank()),
                             call.flag("keepdims", true) ? KeepDims::kYes : KeepDims::kNo));
}

template <Reduction kReduce>
Values global_pool(const Call& call) {
  std::vector<int> axes;
  for (int axis = 2; axis < call.input(0).rank(); ++axis) axes.push_back(axis);
  return call.result(kReduce(call.operand(0), axes, KeepDims::kYes));
}

// Before opset 13, it works on all the axes from the given one on, as one.
template <Tensor (*kFunction)(const Tensor&, int)>
Values over_axis(const Call& call) {
  const Tensor x = call.operand(0);
  const int rank = x.type().rank();
  const int axis = axis_of(call.integer("axis", call.opset() < 13 ? 1 : -1), rank);
  if (call.opset() >= 13 || axis == rank - 1) return call.result(kFunction(x, axis));
  return call.result(
      reshape(kFunction(reshape(x, {elements_of(x.shape(), 0, axis), -1}), 1), x.shape()));
}

// A vector of zeros stays.
Values unit_length(const Call& call) {
  const Tensor x = call.operand(0);
  const int64_t p = call.integer("p", 2);
  if (p != 1 && p != 2) fail("p is {}, but must be 1 or 2", p);
  const int axis = axis_of(call.integer("axis", -1), x.type().rank());
  const Tensor length = (p == 1 ? sum_of_sizes : norm)(x, {axis}, KeepDims::kYes);
  return call.result(x / (length + equal(length, scalar(0, x))));
}

// Each round doubles the number of terms in every partial sum.
Values cumulative_sum(const Call& call) {
  Tensor x = call.wide_operand(0);
  const Shape given = call.sizes("axis", 1);
  require_count("axis", given.size(), 1);
  const int axis = axis_of(given[0], x.type().rank());
  const auto shifted = [&](int64_t distance) {
    return slice(x, axis, {call.flag("reverse") ? distance : -distance, x.dim(axis)});
  };
  if (call.flag("exclusive")) x = shifted(1);
  for (int64_t distance = 1; distance < x.dim(axis); distance *= 2) x = x + shifted(distance);
  return call.result(x);
}

}  // namespace

Operators reduction_operators() {
  return {{"GlobalAveragePool", global_pool<mean>},
          {"GlobalMaxPool", global_pool<max>},
          {"LogSoftmax", over_axis<log_softmax>},
          {"ReduceL2", reduce<norm>, operands(1)},
          {"ReduceMax", reduce<max>, operands(1)},
          {"ReduceMean", reduce<reduce_mean>, operands(1)},
          {"ReduceMin", reduce<min>, operands(1)},
          {"ReduceSum", reduce<sum>, operands(1)},
          {"Softmax", over_axis<softmax>},
          {"Hardmax", over_axis<hardmax>},
          {"ReduceL1", reduce<sum_of_sizes>, operands(1)},
          {"ReduceLogSum", reduce<log_of_sum>, operands(1)},
          {"ReduceLogSumExp", reduce<log_of_sum_of_powers>, operands(1)},
          {"ReduceProd", reduce<product_over>, operands(1)},
          {"ReduceSumSquare", reduce<sum_of_squares>, operands(1)},
          {.name = "LpNormalization", .run = unit_length, .keeps_apart = beside_own_axis<-1>},
          {"CumSum", cumulative_sum, operands(1)}};
}

}  // namespace tandem::imported
