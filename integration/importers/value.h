#pragma once

#include "integration/importers/array.h"
#include "ops/loops/scalar.h"

namespace tandem::imported {

// What flows between a network's nodes. A constant is known before the model runs, and lives on the
// CPU. The tensor has the value's type, except that f32, bf16 and f16 are all held as f32, or
// narrower under mixed precision.
class Value {
 public:
  Value() = default;
  // Converts the tensor.
  Value(Tensor tensor, DType type);
  static Value constant(const Array& array);
  static Value empty(DType type, Shape shape) { return constant({type, std::move(shape)}); }
  // Pieces of `whole`, whose type and shape it takes. It has no tensor.
  static Value sequence(const Value& whole, std::vector<Value> pieces);
  // The result of a node whose operands were constants.
  Value as_constant() const;

  bool defined() const { return state_ != nullptr; }
  bool is_constant() const { return state_->is_constant; }
  DType type() const { return state_->type; }
  const Shape& shape() const { return state_->shape; }
  int rank() const { return static_cast<int>(shape().size()); }
  // Empty unless it is a sequence.
  const std::vector<Value>& pieces() const { return state_->pieces; }
  // Only a constant can have no elements.
  bool is_empty() const { return !state_->tensor.defined(); }

  // As it is held. Throws InputError if it is empty.
  const Tensor& tensor() const;
  // As a running model needs it.
  Tensor on(Device device) const;
  // For a constant.
  Array array() const;

  // The work is put off, since a matrix product can often do it for nothing.
  Value transposed(const std::vector<int>& order) const;
  // Whether mixed precision has left it in 16 bits.
  bool is_narrowed() const { return !is_empty() && state_->tensor.dtype() != scalar_type(type()); }
  // Gives the tensor with its last two axes swapped, and true, where that is cheaper than the
  // tensor.
  std::pair<Tensor, bool> as_factor() const;

 private:
  struct State {
    DType type;
    Shape shape;
    Tensor tensor;
    bool is_constant = false;
    // Not empty while `tensor` is still to be transposed.
    std::vector<int> order;
    Tensor on_device;
    std::vector<Value> pieces;
  };
  explicit Value(State state) : state_(std::make_shared<State>(std::move(state))) {}

  std::shared_ptr<State> state_;
};

using Values = std::vector<Value>;

}  // namespace tandem::imported
