// Emits a scalar program as MLIR that works on a vector of points at once.
#pragma once

#include <mlir/IR/ImplicitLocOpBuilder.h>

#include "ops/loops/nest.h"

namespace tandem::jit {

// Scalars are lanes of their `scalar_type`, and a bool is an i1. MLIR's integers have no sign, so
// the functions are told the types.
class VectorEmitter {
 public:
  // AVX-512's rounding to bf16 takes one instruction for seven, but makes 0 of a subnormal.
  enum class Rounding : uint8_t { kExact, kAvx512 };
  VectorEmitter(mlir::ImplicitLocOpBuilder& builder, int64_t lanes,
                Rounding rounding = Rounding::kExact)
      : b_(builder), lanes_(lanes), rounding_(rounding) {}

  // The address of the element `offset` places after `base`.
  mlir::Value address(mlir::Value base, DType dtype, mlir::Value offset) const;
  // Gives scalars, from neighbouring elements or, for a broadcast, from one.
  mlir::Value load(mlir::Value address, DType dtype, bool is_broadcast) const;
  void store(mlir::Value value, mlir::Value address, DType dtype) const;
  // For whole cache lines of f32.
  void store_past_cache(mlir::Value value, mlir::Value address) const;
  // A bool for each lane, from the `offset`th bit after `base`. Both are multiples of 8.
  mlir::Value load_bits(mlir::Value base, mlir::Value offset) const;
  void store_bits(mlir::Value value, mlir::Value base, mlir::Value offset) const;

  mlir::Value constant(Number value) const;
  // Between what is stored and scalars.
  mlir::Value widen(mlir::Value stored, DType dtype) const;
  mlir::Value narrow(mlir::Value value, DType dtype) const;
  // Between two types of scalars.
  mlir::Value convert(mlir::Value value, DType from, DType to) const;
  // For an instruction with operands. `operand_type` is that of the first.
  mlir::Value call(const Instruction& instruction, DType operand_type, mlir::Value a, mlir::Value b,
                   mlir::Value c) const;
  // The values of all the instructions, given those of the loads.
  std::vector<mlir::Value> compute(const LoopNest& nest, mlir::ValueRange loads) const;

  // Totals are f64 or i64 lanes. `accumulate` takes f32 ones too.
  mlir::Value load_total(const Accumulator& accumulator, mlir::Value address) const;
  void store_total(mlir::Value total, mlir::Value address) const;
  mlir::Value accumulate(const Accumulator& accumulator, mlir::Value total,
                         mlir::Value value) const;

 private:
  mlir::VectorType vector_of(mlir::Type element) const;
  mlir::VectorType scalars_of(DType type) const;
  mlir::Type stored_type(DType dtype) const;
  mlir::Value byte_of_bit(mlir::Value base, mlir::Value offset) const;
  mlir::Value bits(int32_t value) const { return constant({DType::kI32, value}); }
  mlir::Value to_integer(mlir::Value x, DType from, DType to) const;
  mlir::Value call_on_floats(ScalarFn fn, DType type, mlir::Value a, mlir::Value b) const;
  mlir::Value call_on_integers(ScalarFn fn, DType type, mlir::Value a, mlir::Value b) const;
  mlir::Value divide(ScalarFn fn, DType type, mlir::Value a, mlir::Value b) const;
  mlir::Value maximum(mlir::Value a, mlir::Value b) const;
  mlir::Value logarithm(mlir::Value x) const;
  // The f32's bits after rounding, of which the upper half is the bf16.
  mlir::Value rounded_bits(mlir::Value x) const;
  mlir::Value narrowed_by_avx512(mlir::Value x) const;

  mlir::ImplicitLocOpBuilder& b_;
  int64_t lanes_;
  Rounding rounding_;
};

}  // namespace tandem::jit
