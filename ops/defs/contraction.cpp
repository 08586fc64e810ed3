#include "ops/defs/contraction.h"

#include <algorithm>

#include "ops/defs/matmul.h"

namespace tandem {

namespace {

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

Contraction Contraction::around(const Op& conv, TypeSpan in) {
  Contraction op{.conv = conv, .conv_inputs = {in.begin(), in.end()}, .outputs = conv.infer(in)};
  op.prologues.push_back(image_copy(0, kInner, in[0]));
  if (ConvGeometry(conv, in).direction == ConvGeometry::Direction::kGradWeight) {
    op.prologues.push_back(image_copy(1, kInner, in[1]));
    return op;
  }
  op.weight = 1;
  if (in.size() > 2) op.bias = 2;
  op.epilogue = image_copy(kInner, 0, op.outputs[0]);
  return op;
}

std::string_view Contraction::name() const {
  if (conv.get_if<MatMul>() != nullptr) return "fused_matmul";
  if (conv.get_if<Conv>() != nullptr) return "fused_conv2d";
  return epilogue ? "fused_conv2d_grad_input" : "fused_conv2d_grad_weight";
}

Types Contraction::infer(TypeSpan in) const {
  for (const LoopProgram& prologue : prologues) prologue.check_operands(name(), in, outputs);
  if (epilogue) epilogue->check_operands(name(), in, outputs);
  return outputs;
}

bool Contraction::loads(int input) const {
  return std::ranges::any_of(prologues, loader_of(input)) ||
         (epilogue && loader_of(input)(*epilogue));
}

// Other blocks may still read what a prologue loads.
bool Contraction::can_overwrite(int input, int output) const {
  return epilogue && input != weight && input != bias &&
         std::ranges::none_of(prologues, loader_of(input)) &&
         epilogue->can_overwrite(input, output);
}

std::vector<LoopProgram*> Contraction::programs() {
  std::vector<LoopProgram*> all;
  all.reserve(prologues.size() + 1);
  for (LoopProgram& prologue : prologues) all.push_back(&prologue);
  if (epilogue) all.push_back(&*epilogue);
  return all;
}

}  // namespace tandem
