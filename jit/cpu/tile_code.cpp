// The loops of a tile:
//
//   for each block of rows
//     for each vector of columns, then for each column that is left
//       load the totals
//       for each row of the block: load, compute, store, accumulate
//       store the totals
#include "jit/cpu/tile_code.h"

#include <mlir/Dialect/Arith/IR/Arith.h>
#include <mlir/Dialect/Func/IR/FuncOps.h>
#include <mlir/Dialect/LLVMIR/LLVMDialect.h>
#include <mlir/Dialect/SCF/IR/SCF.h>

#include <algorithm>

#include "jit/core/lowering.h"
#include "jit/core/vector_emitter.h"
#include "jit/cpu/host_code.h"
#include "ops/cpu/tiled_loop.h"
#include "runtime/types.h"

namespace tandem::jit {
namespace {

namespace arith = mlir::arith;
using mlir::Value;
using Values = llvm::SmallVector<Value>;

// One AVX-512 register. LLVM splits it for narrower CPUs.
constexpr int64_t kVectorLanes = kReductionLanes;
// Totals stay in registers over this many rows. More would scatter the reads.
constexpr int64_t kRowsPerBlock = 4;
// In cache the order of the reads matters little, and the loops' own instructions much.
constexpr int64_t kRowsPerCachedBlock = 32;
constexpr int64_t kCachedLanes = 64;
constexpr int64_t kCacheLineBytes = 64;
// A short run of each row is no stream that the hardware would follow.
constexpr int64_t kRowsAhead = 24;

bool is_fetched_ahead(const NestedAccess& access) {
  return access.operand != kInnerOperand && !access.is_packed && !access.bypasses_cache &&
         access.column_stride == 1 && access.row_strides.size() == 1 && access.row_strides[0] != 0;
}

// The lanes of each loop over the columns, which takes what the one before has left.
std::vector<int64_t> column_steps(const LoopNest& nest, bool is_cached) {
  if (!is_vectorised(nest)) return {1};
  std::vector<int64_t> steps;
  int64_t left = nest.columns;
  for (const int64_t lanes :
       {kCachedLanes, kCachedLanes / 2, kVectorLanes, kVectorLanes / 2, int64_t{1}}) {
    if (lanes > kVectorLanes && !is_cached) continue;
    if (lanes == kVectorLanes / 2 && nest.reduces_columns) continue;
    if (left >= lanes) steps.push_back(lanes);
    left %= lanes;
  }
  return steps;
}

bool is_bf16(const LoopNest& nest, int value) {
  const Instruction& instruction = nest.body[value];
  return instruction.fn == ScalarFn::kLoad ? nest.loads[instruction.args[0]].dtype == DType::kBF16
                                           : instruction.fn == ScalarFn::kRoundToBF16;
}

class TileEmitter {
 public:
  TileEmitter(const LoopNest& nest, TileData data, mlir::ModuleOp module)
      : nest_(nest),
        is_cached_(data != TileData::kInMemory),
        is_beside_product_(data == TileData::kBesideProduct),
        b_(mlir::ImplicitLocOpBuilder::atBlockEnd(module.getLoc(), module.getBody())) {}

  void emit() {
    const mlir::Type pointer = mlir::LLVM::LLVMPointerType::get(b_.getContext());
    const mlir::Type size = b_.getI64Type();
    auto function = b_.create<mlir::func::FuncOp>(
        kTileSymbol, b_.getFunctionType({pointer, pointer, size, size, size, size}, {}));
    b_.setInsertionPointToStart(function.addEntryBlock());
    for (size_t i = 0; i < nest_.loads.size() + nest_.stores.size(); ++i) {
      const Value slot =
          b_.create<mlir::LLVM::GEPOp>(pointer, pointer, function.getArgument(0),
                                       mlir::ValueRange{number(static_cast<int64_t>(i))});
      pointers_.push_back(b_.create<mlir::LLVM::LoadOp>(pointer, slot));
    }
    accumulators_ = function.getArgument(1);
    lanes_ = function.getArgument(2);
    emit_rows(function.getArgument(3), function.getArgument(4), function.getArgument(5));
    b_.create<mlir::func::ReturnOp>();
  }

 private:
  Value number(int64_t value) { return b_.create<arith::ConstantOp>(b_.getI64IntegerAttr(value)); }
  Value plus(Value a, Value b) { return b_.createOrFold<arith::AddIOp>(a, b); }
  Value times(Value a, int64_t factor) { return b_.createOrFold<arith::MulIOp>(a, number(factor)); }

  // `body` takes the counter and the carried values, and gives the next ones.
  Values loop(Value begin, Value end, int64_t step, const Values& carried,
              llvm::function_ref<Values(Value, mlir::ValueRange)> body) {
    const auto build = [&](mlir::OpBuilder&, mlir::Location, Value counter,
                           mlir::ValueRange values) {
      b_.create<mlir::scf::YieldOp>(body(counter, values));
    };
    return b_.create<mlir::scf::ForOp>(begin, end, number(step), carried, build).getResults();
  }

  int64_t rows_in_block() const {
    if (is_cached_) return kRowsPerCachedBlock;
    return !nest_.accumulators.empty() && !nest_.reduces_columns ? kRowsPerBlock : 1;
  }

  void emit_rows(Value first_row, Value end_row, Value columns) {
    const int64_t rows = rows_in_block();
    loop(first_row, end_row, rows, {}, [&](Value row, mlir::ValueRange) {
      const Value block_end =
          rows > 1 ? b_.create<arith::MinSIOp>(plus(row, number(rows)), end_row) : Value();
      Value begin = number(0);
      for (const int64_t lanes : column_steps(nest_, is_cached_)) {
        const Value end = b_.createOrFold<arith::AndIOp>(columns, number(-lanes));
        emit_columns(begin, end, lanes, row, block_end);
        begin = end;
      }
      return Values();
    });
  }

  // In cache, widening each value would take longer than the rest of the loop. A variance needs it,
  // but for one of bf16: where those values are so close that it cancels, a block's sums are exact.
  bool sums_block_in_f32(const Accumulator& accumulator) const {
    const Accumulator squares{Accumulator::Kind::kSumOfSquares, accumulator.value};
    return is_cached_ && nest_.body[accumulator.value].type == DType::kF32 &&
           accumulator.kind != Accumulator::Kind::kMax &&
           (std::ranges::count(nest_.accumulators, squares) == 0 ||
            (is_beside_product_ && is_bf16(nest_, accumulator.value)));
  }

  // With no `block_end`, there is just the one row.
  void emit_columns(Value begin, Value end, int64_t lanes, Value row, Value block_end) {
    using enum VectorEmitter::Rounding;
    const VectorEmitter vectors(b_, lanes,
                                is_beside_product_ && host_narrows_to_bf16() ? kAvx512 : kExact);
    loop(begin, end, lanes, {}, [&](Value column, mlir::ValueRange) {
      Values addresses;
      Values totals;
      for (int64_t i = 0; i < std::ssize(nest_.accumulators); ++i) {
        const Value lane = plus(times(lanes_, i), nest_.reduces_columns ? number(0) : column);
        addresses.push_back(b_.create<mlir::LLVM::GEPOp>(accumulators_.getType(), b_.getF64Type(),
                                                         accumulators_, mlir::ValueRange{lane}));
        totals.push_back(sums_block_in_f32(nest_.accumulators[i])
                             ? vectors.constant(0)
                             : vectors.load_total(nest_.accumulators[i], addresses.back()));
      }
      // No store touches an operand that is the same in every row.
      Values steady(nest_.loads.size());
      for (size_t i = 0; i < steady.size(); ++i) {
        const Shape& strides = nest_.loads[i].row_strides;
        if (block_end && strides == Shape(strides.size()))
          steady[i] = load(vectors, i, row, column);
      }
      const auto point = [&](Value at_row, mlir::ValueRange so_far) {
        if (is_cached_ && lanes > 1) fetch_ahead(vectors, at_row, column, lanes);
        return emit_point(vectors, at_row, column, steady, so_far);
      };
      totals = block_end ? loop(row, block_end, 1, totals, point) : point(row, totals);
      for (size_t i = 0; i < totals.size(); ++i) {
        if (sums_block_in_f32(nest_.accumulators[i])) {
          const Accumulator sum{Accumulator::Kind::kSum};
          totals[i] = vectors.accumulate(sum, vectors.load_total(sum, addresses[i]), totals[i]);
        }
        vectors.store_total(totals[i], addresses[i]);
      }
      return Values();
    });
  }

  Value offset(const NestedAccess& access, Value row, Value column) {
    Value result = times(column, access.column_stride);
    const Shape& extents = nest_.rows.extents;
    for (size_t axis = extents.size(); axis-- > 0;) {
      Value index = row;
      if (axis > 0) {
        index = b_.create<arith::RemUIOp>(row, number(extents[axis]));
        row = b_.create<arith::DivUIOp>(row, number(extents[axis]));
      }
      result = plus(result, times(index, access.row_strides[axis]));
    }
    return result;
  }

  Value load(const VectorEmitter& vectors, size_t number, Value row, Value column) {
    const NestedAccess& access = nest_.loads[number];
    const Value at = offset(access, row, column);
    if (access.is_packed) return vectors.load_bits(pointers_[number], at);
    return vectors.load(vectors.address(pointers_[number], access.dtype, at), access.dtype,
                        access.column_stride == 0);
  }

  void fetch_ahead(const VectorEmitter& vectors, Value row, Value column, int64_t lanes) {
    const Value* pointer = pointers_.begin();
    const auto fetch = [&](const NestedAccess& access) {
      const Value base = *pointer++;
      if (!is_fetched_ahead(access)) return;
      const Value at = offset(access, plus(row, number(kRowsAhead)), column);
      for (int64_t lane = 0; lane < lanes; lane += kCacheLineBytes / size_of(access.dtype)) {
        b_.create<mlir::LLVM::Prefetch>(vectors.address(base, access.dtype, plus(at, number(lane))),
                                        /*rw=*/0, /*hint=*/2, /*cache=*/1);
      }
    };
    std::ranges::for_each(nest_.loads, fetch);
    std::ranges::for_each(nest_.stores, fetch, &LoopNest::Store::access);
  }

  // Every load comes before any store, which is what lets an output overwrite an input.
  Values emit_point(const VectorEmitter& vectors, Value row, Value column, Values loads,
                    mlir::ValueRange totals) {
    for (size_t i = 0; i < loads.size(); ++i) {
      if (!loads[i]) loads[i] = load(vectors, i, row, column);
    }
    const std::vector<Value> values = vectors.compute(nest_, loads);
    const Value* pointer = pointers_.begin() + loads.size();
    for (const auto& [access, value] : nest_.stores) {
      const Value at = offset(access, row, column);
      // A store rounds by itself.
      const bool is_rounded =
          access.dtype == DType::kBF16 && nest_.body[value].fn == ScalarFn::kRoundToBF16;
      const Value scalars = vectors.convert(values[is_rounded ? nest_.body[value].args[0] : value],
                                            nest_.body[value].type, scalar_type_of(access));
      if (access.is_packed) {
        vectors.store_bits(scalars, *pointer++, at);
      } else if (access.bypasses_cache) {
        vectors.store_past_cache(scalars, vectors.address(*pointer++, access.dtype, at));
      } else {
        vectors.store(scalars, vectors.address(*pointer++, access.dtype, at), access.dtype);
      }
    }
    Values next;
    for (size_t i = 0; i < totals.size(); ++i) {
      const Accumulator& accumulator = nest_.accumulators[i];
      next.push_back(vectors.accumulate(accumulator, totals[i], values[accumulator.value]));
    }
    return next;
  }

  const LoopNest& nest_;
  bool is_cached_;
  bool is_beside_product_;
  mlir::ImplicitLocOpBuilder b_;
  Values pointers_;
  Value accumulators_;
  Value lanes_;
};

mlir::OwningOpRef<mlir::ModuleOp> emit_tile(const LoopNest& nest, TileData data) {
  mlir::OwningOpRef<mlir::ModuleOp> module = new_module();
  TileEmitter(nest, data, *module).emit();
  return module;
}

}  // namespace

std::string tile_key(const LoopNest& nest, TileData data) {
  Shape inner_rows = nest.rows.extents;
  if (!inner_rows.empty()) inner_rows[0] = 0;
  const bool is_cached = data != TileData::kInMemory;
  std::string key =
      fmt::format("rows {} lanes {} data {} reduces_columns {}\n", inner_rows,
                  column_steps(nest, is_cached), static_cast<int>(data), nest.reduces_columns);
  const auto describe = [&](const NestedAccess& access) {
    return fmt::format("{} {} {} {} {}", access.dtype, access.is_packed, access.row_strides,
                       access.column_stride, is_cached && is_fetched_ahead(access));
  };
  for (const NestedAccess& load : nest.loads) key += fmt::format("load {}\n", describe(load));
  key += format_body(nest.body);
  for (const auto& [access, value] : nest.stores) {
    key += fmt::format("store ${} {} {}\n", value, describe(access), access.bypasses_cache);
  }
  for (const auto& [kind, value, is_integer] : nest.accumulators) {
    key += fmt::format("accumulate ${} {}\n", value, static_cast<int>(kind));
  }
  return key;
}

std::string tile_source(const LoopNest& nest, TileData data) {
  return print_module(*emit_tile(nest, data));
}

std::string compile_tile(const LoopNest& nest, TileData data) {
  return compile_for_host(
      [&](llvm::LLVMContext& context) { return lower_to_llvm(*emit_tile(nest, data), context); });
}

}  // namespace tandem::jit
