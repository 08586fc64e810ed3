// Tensors, gradients, and the scopes that change how ops run.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tandem/types.h"

namespace tandem {

struct TensorImpl;

// A handle to a value: a concrete one, or a traced one inside a function being compiled. Copies
// of a handle are the same tensor. Ops never change their inputs; only `assign` changes a tensor.
class Tensor {
 public:
  Tensor() = default;

  // Takes the values in row-major order of the shape, and stores them as `type` says.
  static Tensor from_values(const TensorType& type, std::span<const float> values,
                            Device device = {});
  // Takes `type.bytes()` bytes that are already in the type's layout.
  static Tensor from_memory(const TensorType& type, const void* data, Device device = {});

  bool defined() const { return impl_ != nullptr; }
  const TensorType& type() const;
  const Shape& shape() const { return type().shape(); }
  DType dtype() const { return type().dtype(); }
  int64_t dim(int axis) const { return type().dim(axis); }
  Device device() const;

  // These three wait for the device, and throw for a traced tensor, which has no values yet.
  // In row-major order of the shape, and rounded to float.
  std::vector<float> values() const;
  // The value of a tensor with one element.
  float item() const;
  // Writes `type().bytes()` bytes, in the type's layout.
  void to_memory(void* data) const;

  // Marks this as a parameter, so that ops on it are taped for `grad`.
  Tensor& require_grad();
  bool requires_grad() const;
  // Another tensor with the present value. No gradient flows through it, and it does not see a
  // later `assign`.
  Tensor detach() const;

  // Gives this tensor a new value of the same shape, converted to its element type and layout.
  // Inside a compiled function, that happens on every call: this is how weights are updated.
  void assign(const Tensor& value);

  explicit Tensor(std::shared_ptr<TensorImpl> impl) : impl_(std::move(impl)) {}
  const std::shared_ptr<TensorImpl>& impl() const;

 private:
  std::shared_ptr<TensorImpl> impl_;
};

using Tensors = std::vector<Tensor>;
using TensorSpan = std::span<const Tensor>;

// The gradients of a one-element `loss`, one for each of `sources`. A source that the loss does
// not depend on gets an undefined tensor. The tape is freed on the way, so it is walked only once.
Tensors grad(const Tensor& loss, TensorSpan sources);

// Ops are not taped.
class NoGrad : Scope {
 public:
  NoGrad();
  ~NoGrad();

 private:
  bool previous_;
};

// Convolutions and matrix products run in `dtype`. Parameters and their gradients stay as they are.
class Autocast : Scope {
 public:
  explicit Autocast(DType dtype);
  ~Autocast();

 private:
  DType previous_;
};

// Ops, and later their gradients, are attributed to this layer. Nested names are joined by dots.
class LayerName : Scope {
 public:
  explicit LayerName(std::string_view name);
  ~LayerName();

 private:
  size_t previous_length_;
};

}  // namespace tandem
