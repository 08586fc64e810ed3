// The ops besides convolution that oneDNN runs.
#include "ops/cpu/kernels.h"
#include "ops/cpu/onednn.h"
#include "ops/defs/batch_norm.h"
#include "ops/defs/convert.h"
#include "ops/defs/matmul.h"

namespace tandem {
namespace {

using dnnl::memory;
using onednn::describe;
using onednn::input;
using onednn::output;

void list_matmul(const Problem& problem, const Offer& offer) {
  const MatMul& op = problem.op.get<MatMul>();
  const TensorType& product = problem.outputs[0];
  const int64_t depth = op.depth(problem.inputs[0]);
  offer(onednn::matrix_product({product.dim(product.rank() - 2), depth, op.transpose_a},
                               {depth, product.shape().back(), op.transpose_b}, product.dtype(),
                               problem.threads, matrices_in(product)));
}

// Any channels-last tensor, as images one pixel wide.
memory::desc as_images(const TensorType& type, DType dtype) {
  const int64_t pixels = type.elements() / type.dim(0) / type.dim(1);
  return {
      {type.dim(0), type.dim(1), pixels, 1}, onednn::data_type(dtype), memory::format_tag::nhwc};
}

const auto kScaleAndShift =
    dnnl::normalization_flags::use_scale | dnnl::normalization_flags::use_shift;

dnnl::batch_normalization_forward::primitive_desc forward_norm(const TensorType& x, float epsilon) {
  const memory::desc images = as_images(x, onednn::compute_type(x.dtype()));
  return {onednn::engine(),
          dnnl::prop_kind::forward_training,
          images,
          images,
          epsilon,
          kScaleAndShift,
          onednn::attributes()};
}

void list_batch_norm(const Problem& problem, const Offer& offer) {
  const TensorType& x = problem.inputs[0];
  const memory::desc images = as_images(x, x.dtype());
  const memory::desc channels = describe(problem.inputs[1]);
  offer(onednn::candidate(
      forward_norm(x, problem.op.get<BatchNorm>().epsilon),
      {input(DNNL_ARG_SRC, 0, images), input(DNNL_ARG_SCALE, 1, channels),
       input(DNNL_ARG_SHIFT, 2, channels), output(DNNL_ARG_DST, 0, images),
       output(DNNL_ARG_MEAN, 1, channels), output(DNNL_ARG_VARIANCE, 2, channels)},
      problem.threads));
}

void list_batch_norm_grad(const Problem& problem, const Offer& offer) {
  const TensorType& x = problem.inputs[1];
  const float epsilon = problem.op.get<BatchNormGrad>().epsilon;
  const auto forward = forward_norm(x, epsilon);
  const memory::desc computed = forward.src_desc();
  const dnnl::batch_normalization_backward::primitive_desc primitive(
      onednn::engine(), dnnl::prop_kind::backward, computed, computed, computed, epsilon,
      kScaleAndShift, forward, onednn::attributes());
  const memory::desc images = as_images(x, x.dtype());
  const memory::desc channels = describe(problem.inputs[2]);
  offer(onednn::candidate(
      primitive,
      {input(DNNL_ARG_DIFF_DST, 0, images), input(DNNL_ARG_SRC, 1, images),
       input(DNNL_ARG_SCALE, 2, channels), input(DNNL_ARG_MEAN, 3, channels),
       input(DNNL_ARG_VARIANCE, 4, channels), output(DNNL_ARG_DIFF_SRC, 0, images),
       output(DNNL_ARG_DIFF_SCALE, 1, channels), output(DNNL_ARG_DIFF_SHIFT, 2, channels)},
      problem.threads));
}

// A change of layout alone is a transposition, which a loop over elements does badly.
void list_transposition(const Problem& problem, const Offer& offer) {
  const TensorType& from = problem.inputs[0];
  const TensorType& to = problem.outputs[0];
  if (from.layout() == to.layout() || from.with(to.layout()) != to || to.dtype() != DType::kF32)
    return;
  const dnnl::reorder::primitive_desc primitive(onednn::engine(), describe(from), onednn::engine(),
                                                describe(to), onednn::attributes());
  offer(onednn::candidate(
      primitive, {input(DNNL_ARG_FROM, 0, describe(from)), output(DNNL_ARG_TO, 0, describe(to))},
      problem.threads));
}

}  // namespace

void add_onednn_primitives(KernelTable& table) {
  table.add(onednn::family("onednn", is_one_of<MatMul>, list_matmul));
  table.add(onednn::family("onednn", is_one_of<BatchNorm>, list_batch_norm));
  table.add(onednn::family("onednn", is_one_of<BatchNormGrad>, list_batch_norm_grad));
  table.add(onednn::family("onednn", is_one_of<Convert>, list_transposition));
}

}  // namespace tandem
