#include "graph/fusion/pixel_programs.h"

#include <algorithm>

#include "ops/cpu/tiled_loop.h"
#include "ops/defs/contraction.h"
#include "ops/defs/fused.h"
#include "ops/loops/prune.h"

namespace tandem {
namespace {

void for_each_result(LoopProgram& program, auto&& visit) {
  for (Store& store : program.stores) visit(store.access);
  for (Reduction& reduction : program.reductions) visit(reduction.access);
}

}  // namespace

LoopProgram with_value_numbers(LoopProgram program, const Node& node) {
  const auto renumber = [](Access& access, const std::vector<ValueId>& values) {
    if (access.operand != kInnerOperand) access.operand = values[access.operand];
  };
  for (Access& load : program.loads) renumber(load, node.inputs);
  for_each_result(program, [&](Access& access) { renumber(access, node.outputs); });
  return program;
}

LoopProgram with_value_numbers(const Graph& graph, const Node& node) {
  return with_value_numbers(node.op.program(graph.types(node.inputs), graph.types(node.outputs)),
                            node);
}

std::optional<LoopProgram> as_matrix(LoopProgram program, const Shape& whole, int64_t columns) {
  Shape per_column;
  // An axis that runs on from one row into the next has no such strides.
  bool has_columns = true;
  for (size_t axis = 0; axis < whole.size(); ++axis) {
    per_column.push_back(whole[axis] < columns ? whole[axis] : 0);
    has_columns = has_columns && per_column[axis] * program.extents[axis] <= columns;
  }
  bool suits = true;
  const auto convert = [&](Access& access) {
    const bool is_scalar = access.strides == Shape(whole.size());
    const bool is_whole = access.strides == whole;
    suits = suits && (is_scalar || is_whole || (has_columns && access.strides == per_column));
    // A chunk of a mask must be whole vectors.
    suits = suits && (!access.is_packed || (is_whole && columns % kReductionLanes == 0));
    access.strides = {is_whole ? columns : 0, is_scalar ? 0 : 1};
  };
  std::ranges::for_each(program.loads, convert);
  for_each_result(program, convert);
  for (const Reduction& reduction : program.reductions) {
    suits = suits && reduction.access.strides == Shape{0, 1};
  }
  program.extents = {program.points() / columns, columns};
  return suits ? std::optional(std::move(program)) : std::nullopt;
}

std::optional<LoopProgram> pixel_program(const Graph& graph, const Node& node,
                                         const TensorType& image) {
  const int64_t channels = image.dim(1);
  const auto* fused = node.op.get_if<Fused>();
  if (fused == nullptr || channels == 1 || image.elements() == channels) return std::nullopt;
  const bool is_matrix = fused->program.extents == Shape{image.elements() / channels, channels};
  if (!is_matrix && fused->program.extents != squeezed(image.shape())) return std::nullopt;
  // A convolution adds a load or a store of its own, and one for its bias.
  if (fused->program.loads.size() + fused->program.stores.size() + 2 > LoopProgram::kMaxAccesses)
    return std::nullopt;
  Shape whole;
  for (int axis = 0; axis < image.rank(); ++axis) {
    if (image.dim(axis) != 1) whole.push_back(image.strides()[axis]);
  }
  LoopProgram program = with_value_numbers(fused->program, node);
  for (Access& load : program.loads) load.operand = graph.root(load.operand);
  if (is_matrix) {
    if (std::optional<LoopProgram> matrix = as_matrix(program, {channels, 1}, channels))
      return matrix;
  }
  if (program.extents != squeezed(image.shape())) return std::nullopt;
  return as_matrix(std::move(program), whole, channels);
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
  if (value == Contraction::kInner) return value;
  const auto place = std::ranges::find(known, value) - known.begin();
  if (place == std::ssize(known)) known.push_back(value);
  return static_cast<int>(place);
}

void OperandNumbers::renumber(LoopProgram& program) {
  for (Access& load : program.loads) load.operand = input(load.operand);
  for_each_result(program, [&](Access& access) { access.operand = output(access.operand); });
}

}  // namespace tandem
