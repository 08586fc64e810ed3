#include "ops/defs/matmul.h"

#include "ops/core/apply.h"
#include "ops/defs/checks.h"
#include "ops/defs/rearrange.h"
#include "runtime/backend.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

// The product of integers or doubles, which the libraries' kernels do not take, as a loop.
struct LoopedMatMul {
  static constexpr std::string_view kName = "looped_matmul";
  static constexpr OpTraits kTraits{.kind = OpKind::kFused, .saved_inputs = operands(0, 1)};
  MatMul product;
  LoopProgram program;

  static void fields(auto& self, auto&& visit) { MatMul::fields(self.product, visit); }
  Types infer(TypeSpan in) const { return {product.result_type(in)}; }
  Tensors vjp(const Saved& saved, TensorSpan dy) const { return product.vjp(saved, dy); }
  Cost cost(TypeSpan in, TypeSpan out) const { return product.cost(in, out); }
};

LoopProgram loop_of(const MatMul& op, TypeSpan in) {
  const TensorType result = op.result_type(in);
  const DType dtype = result.dtype();
  if (in[1].dtype() != dtype || dtype == DType::kBool)
    fail("matmul: the operands are {}, but must be numbers of one type", fmt::join(in, " and "));
  const int64_t rows = result.dim(result.rank() - 2);
  const int64_t columns = result.shape().back();
  const int64_t depth = op.depth(in[0]);
  const Shape space{matrices_in(result), rows, depth, columns};
  const auto access = [&](int operand, const Shape& strides) {
    Access made{operand, dtype};
    for (size_t axis = 0; axis < space.size(); ++axis) {
      if (space[axis] > 1) made.strides.push_back(strides[axis]);
    }
    return made;
  };
  ScalarBuilder scalars;
  const Scalar right = scalars.load(0, dtype);
  const Scalar term = (scalars.load(1, dtype) * right).to(is_integer(dtype) ? DType::kI64 : dtype);
  // The loop follows the memory of its first load.
  return {.extents = squeezed(space),
          .loads = {access(1, op.transpose_b ? Shape{depth * columns, 0, 1, depth}
                                             : Shape{depth * columns, 0, columns, 1}),
                    access(0, op.transpose_a ? Shape{rows * depth, 1, rows, 0}
                                             : Shape{rows * depth, depth, 1, 0})},
          .body = scalars.body(),
          .reductions = {{access(0, {rows * columns, columns, 0, 1}), term.id}}};
}

Tensor multiply(const MatMul& op, const Tensor& a, const Tensor& b) {
  if (is_single_or_half(a.dtype())) return apply_one(op, {a, b});
  return apply_one(LoopedMatMul{op, loop_of(op, Types{a.type(), b.type()})}, {a, b});
}

Tensor product(const Tensor& a, bool transpose_a, const Tensor& b, bool transpose_b) {
  return multiply({transpose_a, transpose_b}, a, b);
}

}  // namespace

Types MatMul::infer(TypeSpan in) const {
  const TensorType result = result_type(in);
  require_same_float(kName, in);
  return {result};
}

TensorType MatMul::result_type(TypeSpan in) const {
  const int stacks = in[0].rank() == 3 && in[1].rank() == 3 && in[0].dim(0) == in[1].dim(0) ? 1 : 0;
  for (const TensorType& type : in) {
    require_rank(kName, "operand", type, 2 + stacks, "[rows, columns]");
    if (type.layout() != Layout::kRowMajor) fail("matmul: {} is not row-major", type);
  }
  const int64_t b_depth = in[1].dim(stacks + (transpose_b ? 1 : 0));
  if (depth(in[0]) != b_depth) {
    fail("matmul: {} gives {} values to each product, but {} takes {}", in[0], depth(in[0]), in[1],
         b_depth);
  }
  Shape shape{in[0].dim(stacks + (transpose_a ? 1 : 0)), in[1].dim(stacks + (transpose_b ? 0 : 1))};
  shape.insert(shape.begin(), stacks, in[0].dim(0));
  return {in[0].dtype(), shape};
}

Tensors MatMul::vjp(const Saved& saved, TensorSpan dy) const {
  const Tensor& a = saved.inputs[0];
  const Tensor& b = saved.inputs[1];
  Tensors gradients(2);
  if (saved.needs[0]) {
    gradients[0] =
        transpose_a ? product(b, transpose_b, dy[0], true) : product(dy[0], false, b, !transpose_b);
  }
  if (saved.needs[1]) {
    gradients[1] =
        transpose_b ? product(dy[0], true, a, transpose_a) : product(a, !transpose_a, dy[0], false);
  }
  return gradients;
}

Tensor stacked_product(const Tensor& a, const Tensor& b, const MatMul& op) {
  for (const Tensor* operand : {&a, &b}) {
    if (operand->type().rank() < 2) fail("matmul: {} is not a matrix", operand->type());
  }
  const auto stack_of = [](const Tensor& x) {
    return TensorType(x.dtype(), {x.shape().begin(), x.shape().end() - 2});
  };
  const auto with_stack = [](Shape stack, const Tensor& x) {
    stack.insert(stack.end(), x.shape().end() - 2, x.shape().end());
    return stack;
  };
  const TensorType stack =
      broadcast_type(MatMul::kName, Types{stack_of(a), stack_of(b)}, a.dtype());
  // With one right factor, the left ones are a single tall matrix.
  if (stack_of(b).elements() == 1 && (!op.transpose_a || stack.elements() == 1)) {
    const Tensor y =
        multiply(op, reshape(a, {-1, a.shape().back()}), reshape(b, with_stack({}, b)));
    Shape shape = with_stack(stack.shape(), y);
    shape[stack.rank()] /= stack.elements();
    return reshape(y, shape);
  }
  const auto flattened = [&](const Tensor& x) {
    const Tensor whole = broadcast_to(x, with_stack(stack.shape(), x));
    return reshape(to_layout(whole, Layout::kRowMajor), with_stack({stack.elements()}, x));
  };
  const Tensors factors{flattened(a), flattened(b)};
  const int64_t most = std::min(target_of(a.device()).most_matrices_in_product, stack.elements());
  Tensors parts;
  for (int64_t first = 0; first < stack.elements(); first += most) {
    const AxisRun run{first, std::min(most, stack.elements() - first)};
    parts.push_back(multiply(op, slice(factors[0], 0, run), slice(factors[1], 0, run)));
  }
  return reshape(concat(parts, 0), with_stack(stack.shape(), parts[0]));
}

Tensor matmul(const Tensor& a, const Tensor& b) {
  require_rank(MatMul::kName, "operand", a.type(), 2, "[rows, columns]");
  return product(a, false, b, false);
}

Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias) {
  require_rank(MatMul::kName, "operand", x.type(), 2, "[rows, columns]");
  Tensor y = product(x, false, weight, true);
  if (!bias.defined()) return y;
  if (bias.shape() != Shape{y.dim(1)}) {
    fail("linear: the bias is {}, but weight {} needs [{}]", bias.type(), weight.type(), y.dim(1));
  }
  return y + cast(bias, y.dtype());
}

}  // namespace tandem
