#include "graph/passes/pixel_programs.h"

#include <algorithm>

#include "ops/cpu/tiled_loop.h"
#include "ops/defs/fused.h"
#include "ops/defs/fused_conv.h"
#include "ops/loops/prune.h"

namespace tandem {
namespace {

void for_each_result(LoopProgram& program, auto&& visit) {
  for (Store& store : program.stores) visit(store.access);
  for (Reduction& reduction : program.reductions) visit(reduction.access);
}

}  // namespace

LoopProgram with_value_numbers(const Node& node) {
  LoopProgram program = node.op.get<Fused>().program;
  for (Access& load : program.loads) load.operand = node.inputs[load.operand];
  for_each_result(program, [&](Access& access) { access.operand = node.outputs[access.operand]; });
  return program;
}

std::optional<LoopProgram> pixel_program(const Node& node, const TensorType& image) {
  const int64_t channels = image.dim(1);
  const auto* fused = node.op.get_if<Fused>();
  if (fused == nullptr || fused->program.extents != squeezed(image.shape()) || channels == 1 ||
      image.elements() == channels) {
    return std::nullopt;
  }
  Shape whole;
  Shape per_channel;
  for (int axis = 0; axis < image.rank(); ++axis) {
    if (image.dim(axis) == 1) continue;
    whole.push_back(image.strides()[axis]);
    per_channel.push_back(axis == 1 ? 1 : 0);
  }

  LoopProgram program = with_value_numbers(node);
  // A convolution adds a load or a store of its own, and one for its bias.
  bool suits = program.loads.size() + program.stores.size() + 2 <= LoopProgram::kMaxAccesses;
  const auto convert = [&](Access& access) {
    const bool is_scalar = access.strides == Shape(whole.size());
    suits = suits && (is_scalar || access.strides == whole || access.strides == per_channel);
    // A chunk of a mask must be whole vectors.
    suits = suits &&
            (!access.is_packed || (access.strides == whole && channels % kReductionLanes == 0));
    access.strides = {access.strides == whole ? channels : 0, is_scalar ? 0 : 1};
  };
  std::ranges::for_each(program.loads, convert);
  for_each_result(program, convert);
  for (const Reduction& reduction : program.reductions) {
    suits = suits && reduction.access.strides == Shape{0, 1};
  }
  program.extents = {image.elements() / channels, channels};
  return suits ? std::optional(std::move(program)) : std::nullopt;
}

LoopProgram sliced(LoopProgram program, const std::function<bool(ValueId)>& keeps) {
  const auto is_dropped = [&](const auto& result) { return !keeps(result.access.operand); };
  std::erase_if(program.stores, is_dropped);
  std::erase_if(program.reductions, is_dropped);
  drop_unused_instructions(program);
  drop_unused_loads(program);
  return program;
}

int OperandNumbers::number(std::vector<ValueId>& known, ValueId value) {
  if (value == FusedConv::kInner) return value;
  const auto place = std::ranges::find(known, value) - known.begin();
  if (place == std::ssize(known)) known.push_back(value);
  return static_cast<int>(place);
}

void OperandNumbers::renumber(LoopProgram& program) {
  for (Access& load : program.loads) load.operand = input(load.operand);
  for_each_result(program, [&](Access& access) { access.operand = output(access.operand); });
}

}  // namespace tandem
