// A convolution whose windows do not overlap, as in a vision transformer's first layer, is a copy
// and a matrix product. cuDNN takes several times as long over it.
#include <algorithm>

#include "ops/cuda/kernels.h"
#include "ops/defs/conv.h"
#include "ops/defs/matmul.h"
#include "ops/defs/rearrange.h"
#include "ops/kernels/sequence.h"

namespace tandem::cuda {
namespace {

bool cuts_patches(const ConvGeometry& conv) {
  constexpr int64_t kLeastPixels = 16;
  const Size2d window{conv.weight.dim(2), conv.weight.dim(3)};
  const auto& [stride, padding, dilation, groups] = conv.options;
  return !conv.bias && window[0] * window[1] >= kLeastPixels && stride == window &&
         std::ranges::max(padding) == 0 && dilation == Size2d{1, 1} && groups == 1;
}

void list_patches(const Problem& problem, const Offer& offer) {
  const ConvGeometry conv(problem.op, problem.inputs);
  if (!cuts_patches(conv)) return;
  const DType dtype = conv.input.dtype();
  const int64_t filters = conv.weight.dim(0);
  const TensorType pixels(dtype, {conv.output.elements() / filters, filters});
  const TensorType weight(dtype, {filters, conv.weight.elements() / filters});
  const TensorType patches(dtype, {pixels.dim(0), weight.dim(1)});

  const int64_t line = conv.input.strides()[2];
  const int64_t run = conv.weight.dim(3) * conv.weight.dim(1);
  const Shape sizes{conv.output.dim(0), conv.output.dim(2), conv.output.dim(3), conv.weight.dim(2),
                    run};
  const Box box(sizes, {0, {conv.input.strides()[0], conv.weight.dim(2) * line, run, line, 1}},
                {0, TensorType(dtype, sizes).strides()});

  KernelSequence steps;
  const auto add = [&](const Op& op, const Types& inputs, std::vector<Slot> from, Slot to) {
    steps.add({.op = op,
               .inputs = inputs,
               .outputs = op.infer(inputs),
               .device = problem.device,
               .tf32 = problem.tf32},
              std::move(from), {to});
  };
  const bool is_forward = conv.direction == ConvGeometry::Direction::kForward;
  const Slot cut = steps.scratch(patches.bytes());
  add(Rearrange{patches, {box}}, {conv.input}, {Slot::input(is_forward ? 0 : 1)}, cut);
  if (is_forward) {
    add(MatMul{.transpose_b = true}, {patches, weight}, {cut, Slot::input(1)}, Slot::output(0));
  } else {
    add(MatMul{.transpose_a = true}, {pixels, patches}, {Slot::input(0), cut}, Slot::output(0));
  }
  offer(std::move(steps).finish());
}

}  // namespace

void add_patch_convolutions(KernelTable& table) {
  table.add({"patches", DeviceKind::kCuda, is_one_of<Conv, ConvGradWeight>, list_patches});
}

}  // namespace tandem::cuda
