#include "graph/fusion/matrices.h"

#include <algorithm>

#include "ops/defs/conv.h"
#include "ops/defs/matmul.h"
#include "runtime/backend.h"

namespace tandem {
namespace {

int column_axis(const TensorType& type) {
  return type.layout() == Layout::kChannelsLast ? 1 : type.rank() - 1;
}

Shape matrix_shape(const TensorType& type) {
  const int64_t columns = type.rank() > 0 ? type.dim(column_axis(type)) : 1;
  return {type.elements() / columns, columns};
}

// A loop over such an image alone has two axes too, but in the other order.
bool is_turned(const TensorType& type) {
  return type.layout() == Layout::kChannelsLast && squeezed(type.shape()).size() <= 2;
}

// Empty unless it is the whole of `space`, or has a value for each row or each column, or just one.
std::optional<Shape> part_of(const TensorType& space, const TensorType& type) {
  if (type.shape() == space.shape())
    return type.layout() == space.layout() ? std::optional(matrix_shape(space)) : std::nullopt;
  const int axis = column_axis(space) - (space.rank() - type.rank());
  const int64_t columns = axis >= 0 ? type.dim(axis) : 1;
  const int64_t rows = type.elements() / columns;
  if (rows == 1 || (columns == 1 && rows == matrix_shape(space)[0])) return Shape{rows, columns};
  return std::nullopt;
}

Shape strides_of_long_axes(const TensorType& type) {
  Shape strides;
  for (int axis = 0; axis < type.rank(); ++axis) {
    if (type.dim(axis) > 1) strides.push_back(type.strides()[axis]);
  }
  return strides;
}

}  // namespace

Matrices::Matrices(const Graph& graph) : graph_(graph) {
  for (const Node& node : graph.nodes) {
    if (!target_of(graph.device).fuses_into_convolutions || node.op.get_if<MatMul>() == nullptr ||
        graph.type(node.outputs[0]).rank() != 2)
      continue;
    // The images, and not the weight.
    const Shape& left = graph.type(node.inputs[0]).shape();
    const bool is_for_weight = node.op.get<MatMul>().transpose_a;
    shapes_.insert(
        {left, graph.type(is_for_weight ? node.inputs[1] : node.outputs[0]).shape(), {left[0], 1}});
  }
  for (const Node& node : graph.nodes) spaces_.push_back(space_of(node));
}

std::optional<TensorType> Matrices::space_of(const Node& node) const {
  const OpKind kind = node.op.traits().kind;
  if (kind != OpKind::kMap && kind != OpKind::kReduce) return std::nullopt;
  const TensorType& space = graph_.type(kind == OpKind::kReduce ? node.inputs[0] : node.outputs[0]);
  const auto suits = [&](ValueId value) { return part_of(space, graph_.type(value)).has_value(); };
  if (space.rank() > 2 && !is_turned(space) && shapes_.contains(matrix_shape(space)) &&
      std::ranges::all_of(node.inputs, suits) && std::ranges::all_of(node.outputs, suits))
    return space;
  return std::nullopt;
}

TensorType Matrices::type_in(NodeId id, ValueId value) const {
  const TensorType& type = graph_.type(value);
  return spaces_[id] ? TensorType(type.dtype(), part_of(*spaces_[id], type).value()) : type;
}

bool Matrices::keeps_points(const TensorType& source, const TensorType& view) const {
  if (squeezed(source.shape()) == squeezed(view.shape()))
    return strides_of_long_axes(source) == strides_of_long_axes(view);
  return !is_turned(source) && !is_turned(view) && matrix_shape(source) == matrix_shape(view) &&
         shapes_.contains(matrix_shape(view));
}

}  // namespace tandem
