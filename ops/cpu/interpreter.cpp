// Runs any map or reduction without the JIT. Each instruction is a vector loop over a block that
// stays in the first-level cache, so a single op still runs at the speed of memory.
#include <algorithm>
#include <cmath>

#include "ops/cpu/kernels.h"
#include "ops/cpu/simd/transcendentals.h"
#include "ops/cpu/tiled_loop.h"

namespace tandem {
namespace {

constexpr int64_t kBlockSize = 256;

// Whole rows of a tile if they are short, and otherwise a piece of one row.
struct Block {
  int64_t first_row;
  int64_t rows;
  int64_t first_column;
  int64_t columns;

  int64_t size() const { return rows * columns; }
};

// Calls `visit` with a null pointer to the element type.
void with_element_type(DType dtype, auto&& visit) {
  if (dtype == DType::kF32) return visit(static_cast<float*>(nullptr));
  if (dtype == DType::kBF16) return visit(static_cast<BFloat16*>(nullptr));
  if (dtype == DType::kF16) return visit(static_cast<Float16*>(nullptr));
  if (dtype == DType::kI64) return visit(static_cast<int64_t*>(nullptr));
  visit(static_cast<uint8_t*>(nullptr));
}

int64_t start_of(const LoopNest& nest, const NestedAccess& access, const Block& block,
                 int64_t row) {
  return nest.rows.offset(access.row_strides, block.first_row + row) +
         block.first_column * access.column_stride;
}

bool is_contiguous(const NestedAccess& access, const Block& block) {
  return access.column_stride == 1 && (block.rows == 1 || (access.row_strides.size() == 1 &&
                                                           access.row_strides[0] == block.columns));
}

// Calls `visit(offset in memory, offset in the block, count)` for each run of the block.
void for_each_run(const LoopNest& nest, const NestedAccess& access, const Block& block,
                  auto&& visit) {
  if (is_contiguous(access, block)) return visit(start_of(nest, access, block, 0), 0, block.size());
  for (int64_t row = 0; row < block.rows; ++row) {
    visit(start_of(nest, access, block, row), row * block.columns, block.columns);
  }
}

void load(const LoopNest& nest, const NestedAccess& access, const void* data, const Block& block,
          float* values) {
  with_element_type(access.dtype, [&]<class T>(T*) {
    for_each_run(nest, access, block, [&](int64_t offset, int64_t at, int64_t count) {
      const T* __restrict from = static_cast<const T*>(data) + offset;
      float* __restrict to = values + at;
      const int64_t stride = access.column_stride;
      if (access.is_packed) {
        const auto* bytes = static_cast<const uint8_t*>(data);
        for (int64_t i = 0; i < count; ++i) to[i] = bytes[(offset + i) / 8] >> (offset + i) % 8 & 1;
      } else if (stride == 0) {
        std::fill_n(to, count, static_cast<float>(*from));
      } else if (stride == 1) {
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i]);
      } else {
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<float>(from[i * stride]);
      }
    });
  });
}

void store(const LoopNest& nest, const NestedAccess& access, void* data, const Block& block,
           const float* values) {
  with_element_type(access.dtype, [&]<class T>(T*) {
    for_each_run(nest, access, block, [&](int64_t offset, int64_t at, int64_t count) {
      const float* __restrict from = values + at;
      T* __restrict to = static_cast<T*>(data) + offset;
      const int64_t stride = access.column_stride;
      if (access.is_packed) {
        uint8_t* bytes = static_cast<uint8_t*>(data) + offset / 8;
        std::fill_n(bytes, count / 8, 0);
        for (int64_t i = 0; i < count; ++i) bytes[i / 8] |= (from[i] != 0 ? 1 : 0) << i % 8;
      } else if (stride == 1) {
        for (int64_t i = 0; i < count; ++i) to[i] = static_cast<T>(from[i]);
      } else {
        for (int64_t i = 0; i < count; ++i) to[i * stride] = static_cast<T>(from[i]);
      }
    });
  });
}

void compute(ScalarFn fn, const float* __restrict a, const float* __restrict b,
             const float* __restrict c, float* __restrict out, int64_t count) {
  const auto each = [&](auto&& value_at) {
    for (int64_t i = 0; i < count; ++i) out[i] = value_at(i);
  };
  switch (fn) {
    case ScalarFn::kNeg:
      return each([&](int64_t i) { return -a[i]; });
    case ScalarFn::kExp:
      return simd::map(simd::Transcendental::kExp, a, out, count);
    case ScalarFn::kLog:
      return simd::map(simd::Transcendental::kLog, a, out, count);
    case ScalarFn::kTanh:
      return simd::map(simd::Transcendental::kTanh, a, out, count);
    case ScalarFn::kErf:
      return simd::map(simd::Transcendental::kErf, a, out, count);
    case ScalarFn::kSqrt:
      return each([&](int64_t i) { return std::sqrt(a[i]); });
    case ScalarFn::kRoundToBF16:
      return each([&](int64_t i) { return static_cast<float>(BFloat16(a[i])); });
    case ScalarFn::kAdd:
      return each([&](int64_t i) { return a[i] + b[i]; });
    case ScalarFn::kSub:
      return each([&](int64_t i) { return a[i] - b[i]; });
    case ScalarFn::kMul:
      return each([&](int64_t i) { return a[i] * b[i]; });
    case ScalarFn::kDiv:
      return each([&](int64_t i) { return a[i] / b[i]; });
    case ScalarFn::kMax:
      return each([&](int64_t i) {
        const float larger = a[i] > b[i] ? a[i] : b[i];
        return std::isnan(a[i]) ? a[i] : larger;
      });
    case ScalarFn::kGreater:
      return each([&](int64_t i) { return a[i] > b[i] ? 1.0F : 0.0F; });
    case ScalarFn::kEqual:
      return each([&](int64_t i) { return a[i] == b[i] ? 1.0F : 0.0F; });
    case ScalarFn::kSelect:
      return each([&](int64_t i) {
        const std::pair choices(b[i], c[i]);
        return a[i] != 0 ? choices.first : choices.second;
      });
    default:
      return each([&](int64_t i) { return evaluate(fn, a[i], 0, 0); });
  }
}

void accumulate(Accumulator::Kind kind, const float* __restrict values, double* __restrict lanes,
                int64_t count) {
  if (kind == Accumulator::Kind::kSum) {
    for (int64_t i = 0; i < count; ++i) lanes[i] += values[i];
  } else if (kind == Accumulator::Kind::kSumOfSquares) {
    for (int64_t i = 0; i < count; ++i) lanes[i] += double{values[i]} * values[i];
  } else {
    for (int64_t i = 0; i < count; ++i) {
      const double larger = lanes[i] > values[i] ? lanes[i] : values[i];
      lanes[i] = std::isnan(lanes[i]) ? lanes[i] : larger;
    }
  }
}

class Interpreter {
 public:
  Interpreter(const LoopNest& nest, const Tile& tile) : nest_(nest), tile_(tile) {
    for (size_t id = 0; id < nest.body.size(); ++id) {
      values_.at(id) = registers_[id].data();
      if (nest.body[id].fn == ScalarFn::kConstant) registers_[id].fill(nest.body[id].constant);
    }
    for (const auto& [access, value] : nest.stores) is_stored_[value] = true;
  }

  void run(const Block& block) {
    for (size_t id = 0; id < nest_.body.size(); ++id) {
      const auto& [fn, args, constant] = nest_.body[id];
      if (fn == ScalarFn::kLoad) {
        run_load(id, args[0], block);
      } else if (fn != ScalarFn::kConstant) {
        compute(fn, values_[args[0]], values_[args[1]], values_[args[2]], registers_[id].data(),
                block.size());
      }
    }
    for (size_t i = 0; i < nest_.accumulators.size(); ++i) run_accumulator(i, block);
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const auto& [access, value] = nest_.stores[i];
      store(nest_, access, tile_.pointers[nest_.loads.size() + i], block, values_[value]);
    }
  }

 private:
  void run_load(size_t id, int number, const Block& block) {
    const NestedAccess& access = nest_.loads[number];
    // A value that is stored is copied first, since an earlier store may overwrite its input.
    if (access.dtype == DType::kF32 && is_contiguous(access, block) && !is_stored_[id]) {
      values_[id] = static_cast<float*>(tile_.pointers[number]) + start_of(nest_, access, block, 0);
    } else {
      load(nest_, access, tile_.pointers[number], block, registers_[id].data());
      values_[id] = registers_[id].data();
    }
  }

  void run_accumulator(size_t number, const Block& block) const {
    const auto& [kind, value] = nest_.accumulators[number];
    double* lanes = tile_.accumulators + number * tile_.lanes;
    const int64_t step = nest_.reduces_columns ? kReductionLanes : block.columns;
    if (!nest_.reduces_columns) lanes += block.first_column;
    for (int64_t at = 0; at < block.size(); at += step) {
      accumulate(kind, values_[value] + at, lanes, std::min(step, block.size() - at));
    }
  }

  const LoopNest& nest_;
  const Tile& tile_;
  alignas(64) std::array<std::array<float, kBlockSize>, LoopProgram::kMaxInstructions> registers_;
  std::array<const float*, LoopProgram::kMaxInstructions> values_;
  std::array<bool, LoopProgram::kMaxInstructions> is_stored_{};
};

TANDEM_VECTORISED void interpret(const LoopNest& nest, const Tile& tile) {
  Interpreter interpreter(nest, tile);
  const int64_t rows = std::max<int64_t>(kBlockSize / tile.columns, 1);
  for (int64_t row = tile.first_row; row < tile.end_row; row += rows) {
    for (int64_t column = 0; column < tile.columns; column += kBlockSize) {
      interpreter.run({row, std::min(rows, tile.end_row - row), column,
                       std::min(kBlockSize, tile.columns - column)});
    }
  }
}

TileFunction interpreted_tile(const std::shared_ptr<const LoopNest>& nest) {
  return [nest](const Tile& tile) { interpret(*nest, tile); };
}

void list(const Problem& problem, const Offer& offer) {
  const auto nest =
      std::make_shared<const LoopNest>(problem.op.program(problem.inputs, problem.outputs));
  offer(tiled_loop_candidate(nest, problem.threads, interpreted_tile));
}

}  // namespace

void add_interpreter(KernelTable& table) {
  table.add({"interpreter", DeviceKind::kCpu, &Op::is_loop, list});
}

}  // namespace tandem
