#include "ops/reference/kernels.h"

#include "ops/defs/batch_norm.h"
#include "ops/defs/conv.h"
#include "ops/defs/draw.h"
#include "ops/defs/fused.h"
#include "ops/defs/gather.h"
#include "ops/defs/matmul.h"
#include "ops/defs/pool.h"
#include "ops/defs/quantize.h"
#include "ops/defs/rearrange.h"
#include "ops/defs/shape.h"

namespace tandem {
namespace {

void run_by_element(const Problem& problem, const KernelArgs& args) {
  const HostOperands in = host_operands(problem, args);
  fill_output(problem.outputs[0], args.outputs[0],
              [&](const Shape& index) { return reference_element(problem.op, in, index); });
}

void run_fit_channels(const Problem& problem, const KernelArgs& args) {
  const HostOperand x(problem.inputs[0], args.inputs[0]);
  fill_output(problem.outputs[0], args.outputs[0], [&](const Shape& at) {
    return at[1] < x.type().dim(1) ? x(at[0], at[1], at[2], at[3]) : 0;
  });
}

}  // namespace

HostOperands host_operands(const Problem& problem, const KernelArgs& args) {
  HostOperands operands;
  for (size_t i = 0; i < args.inputs.size(); ++i) {
    operands.emplace_back(problem.inputs[i], args.inputs[i]);
  }
  return operands;
}

void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit) {
  Shape index(shape.size());
  while (true) {
    visit(index);
    auto axis = std::ssize(shape) - 1;
    for (; axis >= 0 && ++index[axis] == shape[axis]; --axis) index[axis] = 0;
    if (axis < 0) return;
  }
}

void fill_output(const TensorType& type, void* data,
                 const std::function<double(const Shape&)>& element) {
  const HostOperand output(type, data);
  for_each_index(type.shape(), [&](const Shape& index) {
    store_element(data, type.dtype(), output.offset(index), element(index));
  });
}

void add_reference_kernels(KernelTable& table) {
  const auto add = [&](std::function<bool(const Op&)> serves, auto* run) {
    table.add({"reference", DeviceKind::kReference, std::move(serves),
               [run](const Problem& problem, const Offer& offer) {
                 offer(plain_candidate([=](const KernelArgs& args) { run(problem, args); }));
               }});
  };
  add(&Op::is_loop, run_reference_loop);
  add(is_one_of<FusedBatch>, run_reference_loop);
  add(is_one_of<Conv, ConvGradInput, ConvGradWeight, MatMul>, run_by_element);
  add(is_one_of<FitChannels>, run_fit_channels);
  add(is_one_of<Quantize>, run_reference_quantize);
  add(is_one_of<Rearrange>, run_reference_rearrange);
  add(is_one_of<Gather>, run_reference_gather);
  add(is_one_of<Scatter>, run_reference_scatter);
  add(is_one_of<Draw>, run_reference_draw);
  add(is_one_of<Pool>, run_reference_pool);
  add(is_one_of<PoolGrad>, run_reference_pool_grad);
  add(is_one_of<BatchNorm>, run_reference_batch_norm);
  add(is_one_of<BatchNormGrad>, run_reference_batch_norm_grad);
}

}  // namespace tandem
