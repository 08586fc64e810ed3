#include "ops/defs/fused_conv.h"

#include <algorithm>

namespace tandem {
namespace {

void check(const LoopProgram& program, const Access& access, TypeSpan types) {
  if (access.operand == FusedConv::kInner) return;
  const int64_t last = (program.extents[0] - 1) * access.strides.at(0) +
                       (program.extents[1] - 1) * access.strides.at(1);
  if (access.operand >= types.size() || types[access.operand].dtype() != access.dtype ||
      types[access.operand].elements() * (access.is_packed ? 8 : 1) != last + 1) {
    fail("fused convolution: operand {} of ({}) does not suit the program", access.operand,
         fmt::join(types, ", "));
  }
}

void check(const LoopProgram& program, TypeSpan in, TypeSpan out) {
  for (const Access& load : program.loads) check(program, load, in);
  for (const Store& store : program.stores) check(program, store.access, out);
  for (const Reduction& reduction : program.reductions) check(program, reduction.access, out);
}

auto loader_of(int input) {
  return [input](const LoopProgram& program) {
    return std::ranges::count(program.loads, input, &Access::operand) > 0;
  };
}

}  // namespace

Access image_access(int operand, const TensorType& image) {
  return {operand, image.dtype(), {image.dim(1), 1}};
}

LoopProgram image_copy(int input, int output, const TensorType& image) {
  return {.extents = {image.elements() / image.dim(1), image.dim(1)},
          .loads = {image_access(input, image)},
          .body = {{ScalarFn::kLoad}},
          .stores = {{image_access(output, image), 0}}};
}

bool reads_pixels_once(const ConvGeometry& conv) {
  return conv.weight.dim(2) == 1 && conv.weight.dim(3) == 1 &&
         conv.options.stride == Size2d{1, 1} && conv.options.padding == Padding2d{};
}

FusedConv FusedConv::around(const Op& conv, TypeSpan in) {
  FusedConv op{.conv = conv, .conv_inputs = {in.begin(), in.end()}, .outputs = conv.infer(in)};
  op.prologues.push_back(image_copy(0, kInner, in[0]));
  if (conv.get_if<ConvGradWeight>() != nullptr) {
    op.prologues.push_back(image_copy(1, kInner, in[1]));
    return op;
  }
  op.weight = 1;
  if (in.size() > 2) op.bias = 2;
  op.epilogue = image_copy(kInner, 0, op.outputs[0]);
  return op;
}

std::string_view FusedConv::name() const {
  if (conv.get_if<Conv>() != nullptr) return "fused_conv2d";
  return epilogue ? "fused_conv2d_grad_input" : "fused_conv2d_grad_weight";
}

Types FusedConv::infer(TypeSpan in) const {
  for (const LoopProgram& prologue : prologues) check(prologue, in, outputs);
  if (epilogue) check(*epilogue, in, outputs);
  return outputs;
}

bool FusedConv::loads(int input) const {
  return std::ranges::any_of(prologues, loader_of(input)) ||
         (epilogue && loader_of(input)(*epilogue));
}

// Other blocks may still read what a prologue loads.
bool FusedConv::can_overwrite(int input, int output) const {
  return epilogue && input != weight && input != bias &&
         std::ranges::none_of(prologues, loader_of(input)) &&
         epilogue->can_overwrite(input, output);
}

}  // namespace tandem
