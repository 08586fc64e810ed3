#include "ops/core/apply.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/functions.h"
#include "ops/defs/gather.h"
#include "tandem/ops.h"

namespace tandem {

Types Scatter::infer(TypeSpan in) const {
  const TensorType result = Gather{axis}.infer(Types{table, in[1]})[0];
  if (in[0] != result)
    fail("{}: the values are {}, but the indices need {}", name(), in[0], result);
  TANDEM_CHECK(table.dtype() == DType::kF32 || table.dtype() == DType::kF64 ||
               table.dtype() == DType::kI64);
  return {table};
}

Number Scatter::start() const {
  if (combine == Combine::kMax) return lowest_of(table.dtype());
  return {table.dtype(), combine == Combine::kMul ? 1 : 0};
}

Tensors Scatter::vjp(const Saved& saved, TensorSpan dy) const {
  const Tensor& values = saved.inputs[0];
  const Tensor& indices = saved.inputs[1];
  Tensor gradient = gather(dy[0], indices, axis);
  if (combine == Combine::kAdd) return {gradient};
  // For each value, the result of all that go to its entry.
  const auto among_kin = [&](const Tensor& terms, Combine how) {
    const Tensor given = convert(terms, values.type());
    return gather(apply_one(Scatter{axis, table, how}, {given, indices}), indices, axis);
  };
  if (combine == Combine::kMax) {
    const Tensor wins = equal(values, among_kin(values, combine));
    return {gradient * wins / among_kin(wins, Combine::kAdd)};
  }
  // The product of the others, without dividing by a zero.
  const Tensor is_nought = equal(values, scalar_like(0, values));
  const Tensor factors = values + is_nought;
  const Tensor others = among_kin(factors, combine) / factors;
  return {gradient * others * equal(among_kin(is_nought, Combine::kAdd), is_nought)};
}

Tensor scatter_add(const Tensor& values, const Tensor& indices, int axis, const Shape& table) {
  const DType dtype = scalar_type(values.dtype());
  return apply_one(Scatter{axis, {dtype, table}},
                   {convert(values, {dtype, values.shape()}), indices});
}

Tensor scatter_rows(const Tensor& table, const Tensor& places, const Tensor& updates, Merge merge) {
  using Combine = Scatter::Combine;
  if (merge == Merge::kMin)
    return mirrored(scatter_rows(mirrored(table), places, mirrored(updates), Merge::kMax));
  if (merge == Merge::kReplace) {
    const Tensor last = apply_one(Scatter{0, {DType::kI64, {table.dim(0)}}, Combine::kMax},
                                  {counting(places.dim(0), places.device()), places});
    const Tensor zero = scalar_like(0, last);
    const Tensor picked = gather(updates, maximum(last, zero), 0);
    return where(reshape(greater(zero, last), {-1, 1}), table, picked);
  }
  if (merge == Merge::kMax && table.dtype() == DType::kU64) {
    // With the highest bit flipped, they have their order as i64.
    const Tensor flip = scalar_like(uint64_t{1} << 63, table);
    const Tensor flipped = cast(table + flip, DType::kI64);
    return cast(scatter_rows(flipped, places, updates + flip, merge), DType::kU64) + flip;
  }
  const DType dtype = is_float(table.dtype()) ? scalar_type(table.dtype()) : DType::kI64;
  const Scatter op{0,
                   {dtype, table.shape()},
                   merge == Merge::kAdd   ? Combine::kAdd
                   : merge == Merge::kMul ? Combine::kMul
                                          : Combine::kMax};
  const Tensor merged = apply_one(op, {cast(updates, dtype), places});
  const Tensor old = cast(table, dtype);
  return merge == Merge::kAdd   ? old + merged
         : merge == Merge::kMul ? old * merged
                                : maximum(old, merged);
}

}  // namespace tandem
