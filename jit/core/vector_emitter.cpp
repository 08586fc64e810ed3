// No op here may change a result for speed, so fused arithmetic rounds exactly as the separate ops
// do.
#include "jit/core/vector_emitter.h"

#include <llvm/ADT/Sequence.h>
#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/Math/IR/Math.h>

#include <limits>
#include <numbers>

#include "jit/core/long_functions.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem::jit {

namespace arith = mlir::arith;
namespace LLVM = mlir::LLVM;
using mlir::Value;
using Compare = arith::CmpFPredicate;
using CompareIntegers = arith::CmpIPredicate;

constexpr int32_t kAvx512Lanes = 16;

mlir::VectorType VectorEmitter::vector_of(mlir::Type element) const {
  return mlir::VectorType::get({lanes_}, element);
}

mlir::VectorType VectorEmitter::scalars_of(DType type) const {
  return vector_of(type == DType::kBool ? b_.getI1Type() : stored_type(type));
}

// A bf16 is handled as an integer, so that its code needs nothing of the CPU.
mlir::Type VectorEmitter::stored_type(DType dtype) const {
  if (dtype == DType::kF32) return b_.getF32Type();
  if (dtype == DType::kF64) return b_.getF64Type();
  if (dtype == DType::kF16) return b_.getF16Type();
  return b_.getIntegerType(8 * size_of(dtype));
}

Value VectorEmitter::constant(Number value) const {
  const mlir::VectorType type = scalars_of(value.dtype());
  const llvm::APInt pattern(type.getElementTypeBitWidth(), value.bits());
  if (auto floats = mlir::dyn_cast<mlir::FloatType>(type.getElementType())) {
    return b_.create<arith::ConstantOp>(
        mlir::DenseElementsAttr::get(type, llvm::APFloat(floats.getFloatSemantics(), pattern)));
  }
  return b_.create<arith::ConstantOp>(mlir::DenseElementsAttr::get(type, pattern));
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

  return widen(value, dtype);
}

Value VectorEmitter::widen(Value stored, DType dtype) const {
  const mlir::VectorType floats = scalars_of(DType::kF32);
  if (dtype == DType::kBool) return convert(stored, DType::kU8, dtype);
  if (dtype == DType::kF16) return b_.create<arith::ExtFOp>(floats, stored);
  if (dtype != DType::kBF16) return stored;
  if (rounding_ == Rounding::kAvx512 && lanes_ > kAvx512Lanes) {
    // One permutation fills a register, where extending and shifting take up to three steps.
    llvm::SmallVector<int32_t> places;
    for (int32_t lane = 0; lane < lanes_; ++lane)
      places.append({static_cast<int32_t>(lanes_) + lane, lane});
    return b_.create<LLVM::BitcastOp>(
        floats, b_.create<LLVM::ShuffleVectorOp>(stored, constant({DType::kI16, 0}), places));
  }
  const Value wide = b_.create<arith::ExtUIOp>(vector_of(b_.getI32Type()), stored);
  return b_.create<arith::BitcastOp>(floats, b_.create<arith::ShLIOp>(wide, bits(16)));
}

void VectorEmitter::store(Value value, Value address, DType dtype) const {
  b_.create<LLVM::StoreOp>(narrow(value, dtype), address, size_of(dtype));
}

void VectorEmitter::store_past_cache(Value value, Value address) const {
  b_.create<LLVM::StoreOp>(value, address, kAvx512Lanes * sizeof(float), /*isVolatile=*/false,
                           /*isNonTemporal=*/true);
}

Value VectorEmitter::byte_of_bit(Value base, Value offset) const {
  TANDEM_CHECK(lanes_ % 8 == 0);
  const Value three = b_.create<arith::ConstantOp>(b_.getI64IntegerAttr(3));
  return address(base, DType::kU8, b_.create<arith::ShRUIOp>(offset, three));
}

Value VectorEmitter::load_bits(Value base, Value offset) const {
  const Value word =
      b_.create<LLVM::LoadOp>(b_.getIntegerType(lanes_), byte_of_bit(base, offset), 1);
  return b_.create<LLVM::BitcastOp>(scalars_of(DType::kBool), word);
}

void VectorEmitter::store_bits(Value value, Value base, Value offset) const {
  b_.create<LLVM::StoreOp>(b_.create<LLVM::BitcastOp>(b_.getIntegerType(lanes_), value),
                           byte_of_bit(base, offset), 1);
}

Value VectorEmitter::narrow(Value value, DType dtype) const {
  const mlir::VectorType stored = vector_of(stored_type(dtype));
  if (dtype == DType::kBool) return convert(value, dtype, DType::kU8);
  if (dtype == DType::kF16) return b_.create<arith::TruncFOp>(stored, value);
  if (dtype != DType::kBF16) return value;
  if (rounding_ == Rounding::kAvx512) return narrowed_by_avx512(value);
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

Value VectorEmitter::narrowed_by_avx512(Value x) const {
  const mlir::VectorType stored = vector_of(b_.getI16Type());
  if (lanes_ <= kAvx512Lanes) {
    return b_.create<arith::BitcastOp>(stored,
                                       b_.create<arith::TruncFOp>(vector_of(b_.getBF16Type()), x));
  }
  // The lanes from `first` on, of one vector and then another.
  const auto lanes_of = [&](Value a, Value b, int32_t first, int32_t count) -> Value {
    return b_.create<LLVM::ShuffleVectorOp>(a, b, llvm::to_vector(llvm::seq(first, first + count)));
  };
  const auto two_registers = [&](int32_t first) {
    return b_
        .create<LLVM::CallIntrinsicOp>(
            mlir::VectorType::get({2 * kAvx512Lanes}, b_.getBF16Type()),
            b_.getStringAttr("llvm.x86.avx512bf16.cvtne2ps2bf16.512"),
            mlir::ValueRange{lanes_of(x, x, first + kAvx512Lanes, kAvx512Lanes),
                             lanes_of(x, x, first, kAvx512Lanes)})
        .getResult(0);
  };
  TANDEM_CHECK(lanes_ == 2 * kAvx512Lanes || lanes_ == 4 * kAvx512Lanes);
  Value halves = two_registers(0);
  if (lanes_ == 4 * kAvx512Lanes)
    halves = lanes_of(halves, two_registers(2 * kAvx512Lanes), 0, 4 * kAvx512Lanes);
  return b_.create<arith::BitcastOp>(stored, halves);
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

Value VectorEmitter::convert(Value value, DType from, DType to) const {
  if (from == to) return value;
  const mlir::VectorType type = scalars_of(to);
  if (from == DType::kBool)
    return b_.create<arith::SelectOp>(value, constant({to, 1}), constant({to, 0}));
  if (to == DType::kBool) {
    if (is_float(from)) return b_.create<arith::CmpFOp>(Compare::UNE, value, constant({from, 0}));
    return b_.create<arith::CmpIOp>(CompareIntegers::ne, value, constant({from, 0}));
  }
  if (is_float(from)) {
    if (is_integer(to)) return to_integer(value, from, to);
    if (to == DType::kF64) return b_.create<arith::ExtFOp>(type, value);
    return b_.create<arith::TruncFOp>(type, value);
  }
  if (is_float(to)) {
    if (is_unsigned(from)) return b_.create<arith::UIToFPOp>(type, value);
    return b_.create<arith::SIToFPOp>(type, value);
  }
  if (size_of(to) == size_of(from)) return value;
  if (size_of(to) < size_of(from)) return b_.create<arith::TruncIOp>(type, value);
  if (is_unsigned(from)) return b_.create<arith::ExtUIOp>(type, value);
  return b_.create<arith::ExtSIOp>(type, value);
}

// As `converted`. LLVM's own conversions are undefined outside the range.
Value VectorEmitter::to_integer(Value x, DType from, DType to) const {
  const DType wide = to == DType::kU64 ? to : DType::kI64;
  Value result = wide == DType::kU64 ? Value(b_.create<arith::FPToUIOp>(scalars_of(wide), x))
                                     : Value(b_.create<arith::FPToSIOp>(scalars_of(wide), x));
  for (const auto& [predicate, end] :
       {std::pair(Compare::OGE, INFINITY), std::pair(Compare::OLE, -INFINITY),
        std::pair(Compare::UNO, 0.0F)}) {
    const Number limit(wide, end);
    result = b_.create<arith::SelectOp>(
        b_.create<arith::CmpFOp>(predicate, x, constant(limit.to(from))), constant(limit), result);
  }
  return convert(result, wide, to);
}

Value VectorEmitter::call(const Instruction& instruction, DType operand_type, Value a, Value b,
                          Value c) const {
  if (instruction.fn == ScalarFn::kConvert) return convert(a, operand_type, instruction.type);
  if (instruction.fn == ScalarFn::kSelect) return b_.create<arith::SelectOp>(a, b, c);
  return is_float(operand_type) ? call_on_floats(instruction.fn, operand_type, a, b)
                                : call_on_integers(instruction.fn, operand_type, a, b);
}

// The two divisors that could trap, 0 and -1, are replaced by 1.
Value VectorEmitter::divide(ScalarFn fn, DType type, Value a, Value b) const {
  const auto is = [&](int value) -> Value {
    return b_.create<arith::CmpIOp>(CompareIntegers::eq, b, constant({type, value}));
  };
  const auto unless = [&](int divisor, Value then, Value otherwise) -> Value {
    return b_.create<arith::SelectOp>(is(divisor), then, otherwise);
  };
  const Value zero = constant({type, 0});
  const Value one = constant({type, 1});
  const Value divisor = unless(0, one, b);
  if (is_unsigned(type)) {
    if (fn == ScalarFn::kRem) return b_.create<arith::RemUIOp>(a, divisor);
    return unless(0, zero, b_.create<arith::DivUIOp>(a, divisor));
  }
  if (fn == ScalarFn::kRem) return b_.create<arith::RemSIOp>(a, unless(-1, one, divisor));
  const Value quotient = b_.create<arith::DivSIOp>(a, unless(-1, one, divisor));
  return unless(0, zero, unless(-1, b_.create<arith::SubIOp>(zero, a), quotient));
}

Value VectorEmitter::call_on_integers(ScalarFn fn, DType type, Value a, Value b) const {
  const auto greater = [&](Value x, Value y) -> Value {
    return b_.create<arith::CmpIOp>(is_unsigned(type) ? CompareIntegers::ugt : CompareIntegers::sgt,
                                    x, y);
  };
  switch (fn) {
    case ScalarFn::kNeg:
      return b_.create<arith::SubIOp>(constant({type, 0}), a);
    case ScalarFn::kAdd:
      return b_.create<arith::AddIOp>(a, b);
    case ScalarFn::kSub:
      return b_.create<arith::SubIOp>(a, b);
    case ScalarFn::kMul:
      return b_.create<arith::MulIOp>(a, b);
    case ScalarFn::kDiv:
    case ScalarFn::kRem:
      return divide(fn, type, a, b);
    case ScalarFn::kPow: {
      const Value power = emit_integer_power(b_, a, b);
      if (is_unsigned(type)) return power;
      const Value is_large = b_.create<arith::OrIOp>(greater(a, constant({type, 1})),
                                                     greater(constant({type, -1}), a));
      const Value vanishes = b_.create<arith::AndIOp>(greater(constant({type, 0}), b), is_large);
      return b_.create<arith::SelectOp>(vanishes, constant({type, 0}), power);
    }
    case ScalarFn::kMax:
      return b_.create<arith::SelectOp>(greater(a, b), a, b);
    case ScalarFn::kBitAnd:
      return b_.create<arith::AndIOp>(a, b);
    case ScalarFn::kGreater:
      return greater(a, b);
    case ScalarFn::kEqual:
      return b_.create<arith::CmpIOp>(CompareIntegers::eq, a, b);
    default:
      fail_check("integers have the function", __FILE__, __LINE__);
  }
}

Value VectorEmitter::call_on_floats(ScalarFn fn, DType type, Value a, Value b) const {
  const bool is_double = type == DType::kF64;
  switch (fn) {
    case ScalarFn::kNeg:
      return b_.create<arith::NegFOp>(a);
    case ScalarFn::kExp:
      return is_double ? emit_exp(b_, a) : b_.create<mlir::math::ExpOp>(a);
    case ScalarFn::kLog:
      return is_double ? emit_log(b_, a) : logarithm(a);
    case ScalarFn::kSqrt:
      return b_.create<mlir::math::SqrtOp>(a);
    case ScalarFn::kTanh:
      return is_double ? emit_tanh(b_, a) : b_.create<mlir::math::TanhOp>(a);
    case ScalarFn::kErf:
      return is_double ? emit_erf(b_, a) : emit_single_erf(b_, a);
    case ScalarFn::kFloor:
      return b_.create<mlir::math::FloorOp>(a);
    case ScalarFn::kRoundToBF16:
      if (rounding_ == Rounding::kAvx512) return widen(narrowed_by_avx512(a), DType::kBF16);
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
    case ScalarFn::kRem:
      return emit_remainder(b_, a, b);
    case ScalarFn::kPow:
      return convert(emit_power(b_, convert(a, type, DType::kF64), convert(b, type, DType::kF64)),
                     DType::kF64, type);
    case ScalarFn::kMax:
      return maximum(a, b);
    case ScalarFn::kGreater:
      return b_.create<arith::CmpFOp>(Compare::OGT, a, b);
    case ScalarFn::kEqual:
      return b_.create<arith::CmpFOp>(Compare::OEQ, a, b);
    default:
      fail_check("floats have the function", __FILE__, __LINE__);
  }
}

std::vector<Value> VectorEmitter::compute(const LoopNest& nest, mlir::ValueRange loads) const {
  std::vector<Value> values;
  for (const Instruction& instruction : nest.body) {
    const auto [a, b, c] = instruction.args;
    if (instruction.fn == ScalarFn::kLoad) {
      values.push_back(convert(loads[a], scalar_type_of(nest.loads[a]), instruction.type));
    } else if (instruction.fn == ScalarFn::kConstant) {
      values.push_back(constant(instruction.constant));
    } else {
      values.push_back(call(instruction, nest.body[a].type, values[a], values[b], values[c]));
    }
  }
  return values;
}

Value VectorEmitter::load_total(const Accumulator& accumulator, Value address) const {
  return b_.create<LLVM::LoadOp>(scalars_of(accumulator.is_integer ? DType::kI64 : DType::kF64),
                                 address, sizeof(double));
}

void VectorEmitter::store_total(Value total, Value address) const {
  b_.create<LLVM::StoreOp>(total, address, sizeof(double));
}

Value VectorEmitter::accumulate(const Accumulator& accumulator, Value total, Value value) const {
  const Accumulator::Kind kind = accumulator.kind;
  if (accumulator.is_integer) {
    return call_on_integers(kind == Accumulator::Kind::kMax ? ScalarFn::kMax : ScalarFn::kAdd,
                            DType::kI64, total, value);
  }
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
