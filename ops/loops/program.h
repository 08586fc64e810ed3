// One pass over memory: at each point of an index space, load, compute, then store and reduce.
// Every map and reduction is such a program, and so is every fused group of them.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "ops/codes/coding.h"
#include "ops/loops/scalar.h"
#include "tandem/types.h"

namespace tandem {

// The variance is the biased one. Floats are summed in f64, where E[x^2] - E[x]^2 of f32 values
// does not cancel. Integers are reduced as i64, and have only a sum and a maximum.
enum class Reducer : uint8_t { kSum, kMean, kMax, kVariance };
std::string_view format_as(Reducer reducer);

std::string format_as(const Coding& coding);

// An operand that is not in memory: the op that runs the program makes it or takes it.
inline constexpr int kInnerOperand = -1;

// The element of one of the op's inputs or outputs that belongs to each point.
struct Access {
  int operand = 0;
  DType dtype = DType::kF32;
  // In elements, for each axis of the index space. Zero along a broadcast or reduced axis.
  Shape strides;
  // The operand is a u8 tensor of bits, lowest first, and the strides count bits. A load gives 0 or
  // 1, and a store keeps whether the value differs from 0.
  bool is_packed = false;
  // For a load of f32: the operand is a pool, and the strides count the elements of this quantised
  // matrix in it. A vector of the loop is a part of one row.
  std::optional<Coding> coding;

  bool operator==(const Access&) const = default;
};

// The type of the scalars that an access moves, before a load converts them or after a store has.
DType scalar_type_of(const auto& access) {
  return access.is_packed ? DType::kBool : scalar_type(access.dtype);
}

struct Store {
  Access access;
  int value = 0;
};

struct Reduction {
  Access access;
  int value = 0;
  Reducer reducer = Reducer::kSum;
};

struct LoopProgram {
  // Kernels keep pointers and intermediate values on the stack, so fusion stays within these.
  static constexpr int kMaxAccesses = 32;
  static constexpr int kMaxInstructions = 128;

  // No extent is 1.
  Shape extents;
  std::vector<Access> loads;
  std::vector<Instruction> body;
  std::vector<Store> stores;
  // They all reduce the same axes.
  std::vector<Reduction> reductions;

  bool reduces(size_t axis) const {
    return !reductions.empty() && reductions[0].access.strides[axis] == 0;
  }
  int64_t points() const;
  // The operations at each point.
  int64_t arithmetic() const;
  // Throws, in the op's name, if an access would leave its tensor.
  void check_operands(std::string_view op, std::span<const TensorType> in,
                      std::span<const TensorType> out) const;
  // Whether the output may share the input's memory. A point loads before it stores.
  bool can_overwrite(int input, int output) const;
};

std::string format_as(const LoopProgram& program);

// The shape without its axes of size 1. Ops whose shapes agree in this share an index space.
Shape squeezed(const Shape& shape);

// In each call, `space` is the shape that the op at hand runs over, and `type` broadcasts to it.
class LoopBuilder {
 public:
  explicit LoopBuilder(const Shape& space) { program_.extents = squeezed(space); }

  ScalarBuilder& scalars() { return scalars_; }
  Scalar load(int input, const TensorType& type, const Shape& space);
  void store(int output, const TensorType& type, Scalar value);
  void reduce(int output, const TensorType& type, const Shape& space, Reducer reducer,
              Scalar value);
  // Drops the instructions that nothing uses.
  LoopProgram finish() &&;

 private:
  Access access(int operand, const TensorType& type, const Shape& space) const;

  LoopProgram program_;
  ScalarBuilder scalars_;
};

}  // namespace tandem
