#include "integration/importers/value.h"

#include <algorithm>
#include <numeric>

#include "ops/defs/convert.h"
#include "ops/defs/rearrange.h"
#include "tandem/ops.h"

namespace tandem::imported {

Value::Value(Tensor tensor, DType type) {
  if (!is_single_or_half(type) || !is_single_or_half(tensor.dtype()))
    tensor = cast(tensor, scalar_type(type));
  *this = Value(State{type, tensor.shape(), tensor});
}

Value Value::constant(const Array& array) {
  State state{.type = array.type, .shape = array.shape, .is_constant = true};
  if (count_elements(array.shape) > 0) state.tensor = array.tensor(Device());
  return Value(std::move(state));
}

Value Value::sequence(const Value& whole, std::vector<Value> pieces) {
  return Value(State{.type = whole.type(), .shape = whole.shape(), .pieces = std::move(pieces)});
}

Value Value::as_constant() const {
  if (is_constant()) return *this;
  if (!pieces().empty())
    return Value(State{.type = type(), .shape = shape(), .is_constant = true, .pieces = pieces()});
  return Value(State{type(), shape(), tensor(), /*is_constant=*/true});
}

const Tensor& Value::tensor() const {
  if (is_empty())
    fail("a tensor of the shape {} has no elements, and cannot be used here",
         format_shape(shape()));
  if (!state_->order.empty())
    state_->tensor = transpose(state_->tensor, std::exchange(state_->order, {}));
  return state_->tensor;
}

Tensor Value::on(Device device) const {
  const TensorType& held = tensor().type();
  if (!is_constant() || (device == tensor().device() && held.elements() > 1)) return tensor();
  // Generated code holds such a value as an immediate.
  if (held.elements() == 1) return filled(held, Array::of(tensor()).at(0), device);
  Tensor& copy = state_->on_device;
  if (!copy.defined() || copy.device() != device) copy = Array::of(tensor()).tensor(device);
  return copy;
}

Array Value::array() const {
  TANDEM_CHECK(is_constant());
  return is_empty() ? Array{type(), shape()} : Array::of(tensor()).to(type());
}

Value Value::transposed(const std::vector<int>& order) const {
  std::vector<int> axes(rank());
  std::iota(axes.begin(), axes.end(), 0);
  if (!std::ranges::is_permutation(order, axes)) {
    fail("{} is not an order of the axes of {}", order, format_shape(shape()));
  }
  if (!state_->order.empty()) axes = state_->order;
  State state{.type = type(), .tensor = is_constant() ? tensor() : state_->tensor};
  for (const int axis : order) {
    state.shape.push_back(shape()[axis]);
    state.order.push_back(axes[axis]);
  }
  return Value(std::move(state));
}

std::pair<Tensor, bool> Value::as_factor() const {
  std::vector<int> order = state_->order;
  if (order.size() < 2 || order[rank() - 2] != rank() - 1) return {tensor(), false};
  std::swap(order[rank() - 2], order[rank() - 1]);
  return {transpose(state_->tensor, order), true};
}

}  // namespace tandem::imported
