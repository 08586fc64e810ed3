// No op here may change a result for speed, so fused arithmetic rounds exactly as the separate ops
// do.
#include "jit/vector_emitter.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <limits>
#include <numbers>

#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem::jit {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::Value;
using Compare = arith::CmpFPredicate;

mlir::VectorType VectorEmitter::vector_of(mlir::Type element) const {
  return mlir::VectorType::get({lanes_}, element);
}

// A bf16 is handled as an integer, so that its code needs nothing of the CPU.
mlir::Type VectorEmitter::stored_type(DType dtype) const {
  if (dtype == DType::kF32) return b_.getF32Type();
  if (dtype == DType::kF16) return b_.getF16Type();
  return b_.getIntegerType(8 * size_of(dtype));
}

Value VectorEmitter::constant(float value) const {
  return b_.create<arith::ConstantOp>(
      mlir::DenseElementsAttr::get(vector_of(b_.getF32Type()), value));
}

Value VectorEmitter::bits(int32_t value) const {
  return b_.create<arith::ConstantOp>(
      mlir::DenseElementsAttr::get(vector_of(b_.getI32Type()), value));
}

Value VectorEmitter::address(Value base, DType dtype, Value offset) const {
  return b_.create<LLVM::GEPOp>(base.getType(), stored_type(dtype), base, mlir::ValueRange{offset});
}

Value VectorEmitter::load(Value address, DType dtype, bool is_broadcast) const {
  const mlir::Type element = stored_type(dtype);
  const mlir::Type loaded = is_broadcast ? mlir::VectorType::get({1}, element) : vector_of(element);
  Value value = b_.create<LLVM::LoadOp>(loaded, address, size_of(dtype));
  if (is_broadcast) {
    value = b_.create<LLVM::ShuffleVectorOp>(value, value, llvm::SmallVector<int32_t>(lanes_, 0));
  }

  const mlir::VectorType floats = vector_of(b_.getF32Type());
  if (dtype == DType::kF32) return value;
  if (dtype == DType::kF16) return b_.create<arith::ExtFOp>(floats, value);
  if (dtype == DType::kI64) return b_.create<arith::SIToFPOp>(floats, value);
  if (dtype != DType::kBF16) return b_.create<arith::UIToFPOp>(floats, value);
  const Value wide = b_.create<arith::ExtUIOp>(vector_of(b_.getI32Type()), value);
  return b_.create<arith::BitcastOp>(floats, b_.create<arith::ShLIOp>(wide, bits(16)));
}

void VectorEmitter::store(Value value, Value address, DType dtype) const {
  b_.create<LLVM::StoreOp>(narrow(value, dtype), address, size_of(dtype));
}

Value VectorEmitter::byte_of_bit(Value base, Value offset) const {
  TANDEM_CHECK(lanes_ % 8 == 0);
  const Value three = b_.create<arith::ConstantOp>(b_.getI64IntegerAttr(3));
  return address(base, DType::kU8, b_.create<arith::ShRUIOp>(offset, three));
}

Value VectorEmitter::load_bits(Value base, Value offset) const {
  const Value word =
      b_.create<LLVM::LoadOp>(b_.getIntegerType(lanes_), byte_of_bit(base, offset), 1);
  const Value mask = b_.create<LLVM::BitcastOp>(vector_of(b_.getI1Type()), word);
  return b_.create<arith::SelectOp>(mask, constant(1), constant(0));
}

void VectorEmitter::store_bits(Value value, Value base, Value offset) const {
  const Value mask = b_.create<arith::CmpFOp>(Compare::UNE, value, constant(0));
  b_.create<LLVM::StoreOp>(b_.create<LLVM::BitcastOp>(b_.getIntegerType(lanes_), mask),
                           byte_of_bit(base, offset), 1);
}

Value VectorEmitter::narrow(Value value, DType dtype) const {
  const mlir::VectorType stored = vector_of(stored_type(dtype));
  if (dtype == DType::kF32) return value;
  if (dtype == DType::kF16) return b_.create<arith::TruncFOp>(stored, value);
  if (dtype != DType::kBF16) return b_.create<arith::FPToUIOp>(stored, value);
  const Value rounded = rounded_bits(value);
  return b_.create<arith::TruncIOp>(stored, b_.create<arith::ShRUIOp>(rounded, bits(16)));
}

Value VectorEmitter::rounded_bits(Value x) const {
  const Value wide = b_.create<arith::BitcastOp>(vector_of(b_.getI32Type()), x);
  const Value odd = b_.create<arith::AndIOp>(b_.create<arith::ShRUIOp>(wide, bits(16)), bits(1));
  const Value rounded = b_.create<arith::AddIOp>(b_.create<arith::AddIOp>(wide, bits(0x7fff)), odd);
  const Value is_nan = b_.create<arith::CmpFOp>(Compare::UNO, x, x);
  return b_.create<arith::SelectOp>(is_nan, b_.create<arith::OrIOp>(wide, bits(0x400000)), rounded);
}

Value VectorEmitter::maximum(Value a, Value b) const {
  const Value is_larger = b_.create<arith::CmpFOp>(Compare::OGT, a, b);
  const Value is_nan = b_.create<arith::CmpFOp>(Compare::UNO, a, a);
  return b_.create<arith::SelectOp>(b_.create<arith::OrIOp>(is_larger, is_nan), a, b);
}

// MLIR's polynomial treats a subnormal as the smallest normal number, so those are scaled up first.
Value VectorEmitter::logarithm(Value x) const {
  const Value is_tiny =
      b_.create<arith::CmpFOp>(Compare::OLT, x, constant(std::numeric_limits<float>::min()));
  const Value scale = b_.create<arith::SelectOp>(is_tiny, constant(0x1p24F), constant(1));
  const Value shift =
      b_.create<arith::SelectOp>(is_tiny, constant(24 * std::numbers::ln2_v<float>), constant(0));
  return b_.create<arith::SubFOp>(b_.create<mlir::math::LogOp>(b_.create<arith::MulFOp>(x, scale)),
                                  shift);
}

Value VectorEmitter::call(ScalarFn fn, Value a, Value b, Value c) const {
  const auto truth = [&](Compare predicate) -> Value {
    return b_.create<arith::SelectOp>(b_.create<arith::CmpFOp>(predicate, a, b), constant(1),
                                      constant(0));
  };
  switch (fn) {
    case ScalarFn::kNeg:
      return b_.create<arith::NegFOp>(a);
    case ScalarFn::kExp:
      return b_.create<mlir::math::ExpOp>(a);
    case ScalarFn::kLog:
      return logarithm(a);
    case ScalarFn::kSqrt:
      return b_.create<mlir::math::SqrtOp>(a);
    case ScalarFn::kTanh:
      return b_.create<mlir::math::TanhOp>(a);
    case ScalarFn::kErf:
      return b_.create<mlir::math::ErfOp>(a);
    case ScalarFn::kFloor:
      return b_.create<mlir::math::FloorOp>(a);
    case ScalarFn::kRoundToBF16:
      return b_.create<arith::BitcastOp>(a.getType(),
                                         b_.create<arith::AndIOp>(rounded_bits(a), bits(~0xffff)));
    case ScalarFn::kRoundToF16: {
      const Value narrow = b_.create<arith::TruncFOp>(vector_of(b_.getF16Type()), a);
      return b_.create<arith::ExtFOp>(a.getType(), narrow);
    }
    case ScalarFn::kAdd:
      return b_.create<arith::AddFOp>(a, b);
    case ScalarFn::kSub:
      return b_.create<arith::SubFOp>(a, b);
    case ScalarFn::kMul:
      return b_.create<arith::MulFOp>(a, b);
    case ScalarFn::kDiv:
      return b_.create<arith::DivFOp>(a, b);
    case ScalarFn::kMax:
      return maximum(a, b);
    case ScalarFn::kGreater:
      return truth(Compare::OGT);
    case ScalarFn::kEqual:
      return truth(Compare::OEQ);
    case ScalarFn::kSelect:
      return b_.create<arith::SelectOp>(b_.create<arith::CmpFOp>(Compare::UNE, a, constant(0)), b,
                                        c);
    case ScalarFn::kLoad:
    case ScalarFn::kConstant:
      break;
  }
  fail_check("the function has operands", __FILE__, __LINE__);
}

std::vector<Value> VectorEmitter::compute(const std::vector<Instruction>& body,
                                          mlir::ValueRange loads) const {
  std::vector<Value> values;
  for (const auto& [fn, args, number] : body) {
    if (fn == ScalarFn::kLoad) {
      values.push_back(loads[args[0]]);
    } else if (fn == ScalarFn::kConstant) {
      values.push_back(constant(number));
    } else {
      values.push_back(call(fn, values[args[0]], values[args[1]], values[args[2]]));
    }
  }
  return values;
}

Value VectorEmitter::load_total(Value address) const {
  return b_.create<LLVM::LoadOp>(vector_of(b_.getF64Type()), address, sizeof(double));
}

void VectorEmitter::store_total(Value total, Value address) const {
  b_.create<LLVM::StoreOp>(total, address, sizeof(double));
}

Value VectorEmitter::accumulate(Accumulator::Kind kind, Value total, Value value) const {
  Value wide = value;
  if (wide.getType() != total.getType()) wide = b_.create<arith::ExtFOp>(total.getType(), value);
  if (kind == Accumulator::Kind::kMax) return maximum(total, wide);
  if (kind == Accumulator::Kind::kSum) return b_.create<arith::AddFOp>(total, wide);
  // The square of an f32 is exact in f64, so one rounding gives the same bits as two.
  constexpr auto kContract = arith::FastMathFlags::contract;
  return b_.create<arith::AddFOp>(total, b_.create<arith::MulFOp>(wide, wide, kContract),
                                  kContract);
}

}  // namespace tandem::jit
