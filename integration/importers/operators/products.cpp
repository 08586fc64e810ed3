#include <cmath>

#include "integration/importers/operators/table.h"
#include "ops/defs/checks.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/matmul.h"

namespace tandem::imported {
namespace {

// The tensor, and whether the product must transpose it.
std::pair<Tensor, bool> factor(const Call& call, size_t input) {
  const Value& value = call.input(input);
  return value.is_constant() ? std::pair(call.operand(input), false) : value.as_factor();
}

// A vector is a row on the left and a column on the right, and that axis is dropped again.
Values matrix_product(const Call& call) {
  auto [a, transposes_a] = factor(call, 0);
  auto [b, transposes_b] = factor(call, 1);
  const bool is_row = a.type().rank() == 1;
  const bool is_column = b.type().rank() == 1;
  const Tensor y =
      stacked_product(is_row ? reshape(a, {1, -1}) : a, is_column ? reshape(b, {-1, 1}) : b,
                      {transposes_a, transposes_b});
  Shape shape = y.shape();
  if (is_row) shape.erase(shape.end() - 2);
  if (is_column) shape.pop_back();
  return call.result(reshape(y, shape));
}

Values general_product(const Call& call) {
  const auto [a, transposes_a] = factor(call, 0);
  const auto [b, transposes_b] = factor(call, 1);
  for (const Tensor* operand : {&a, &b})
    require_rank("Gemm", "operand", operand->type(), 2, "[rows, columns]");
  Tensor y = stacked_product(
      a, b, {transposes_a != call.flag("transA"), transposes_b != call.flag("transB")});
  const auto scaled = [&](const Tensor& x, std::string_view name) {
    const float factor = call.number(name, 1);
    if (is_integer(x.dtype()) && factor != std::trunc(factor))
      fail("{} is {}, but must be whole for integers", name, factor);
    return factor == 1 ? x : x * scalar_like(factor, x);
  };
  y = scaled(y, "alpha");
  if (!call.has_input(2) || call.number("beta", 1) == 0) return call.result(y);
  // A constant may be a mask, which mixed precision must leave finite.
  const Tensor c = scaled(call.operand(2), "beta");
  const Tensor total =
      call.input(2).is_constant() ? cast(y, c.dtype()) + c : y + cast(c, y.dtype());
  if (total.shape() != y.shape())
    fail("C is {}, which does not broadcast to {}", format_shape(call.input(2).shape()), y.type());
  return call.result(total);
}

}  // namespace

Operators product_operators() {
  return {{.name = "Gemm", .run = general_product, .learned = operands(0, 1, 2)},
          {.name = "MatMul", .run = matrix_product, .learned = operands(0, 1)}};
}

}  // namespace tandem::imported
