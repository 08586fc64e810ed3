// Runs any map or reduction without the JIT. Each instruction is a vector loop over a block that
// stays in the first-level cache, so a single op still runs at the speed of memory.
#include <algorithm>
#include <cmath>

#include "ops/cpu/kernels.h"
#include "ops/cpu/simd/transcendentals.h"
#include "ops/cpu/tiled_loop.h"
#include "ops/cpu/typed_lanes.h"
#include "ops/loops/arithmetic.h"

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

// The elements that f32 scalars come from and go to in every model. Calls `visit` with a value of
// the C++ type.
void with_float_element(DType dtype, auto&& visit) {
  if (dtype == DType::kF32) return visit(float{});
  if (dtype == DType::kBF16) return visit(BFloat16());
  visit(Float16());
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

template <class From, class To>
void convert_run(const From* __restrict from, int64_t from_stride, To* __restrict to,
                 int64_t to_stride, int64_t count) {
  if (from_stride == 0 && to_stride == 1) {
    std::fill_n(to, count, converted<To>(*from));
  } else if (from_stride == 1 && to_stride == 1) {
    for (int64_t i = 0; i < count; ++i) to[i] = converted<To>(from[i]);
  } else {
    for (int64_t i = 0; i < count; ++i) to[i * to_stride] = converted<To>(from[i * from_stride]);
  }
}

// As `convert_lanes`, with vector loops for the usual types.
void convert(const void* from, DType from_type, int64_t from_stride, void* to, DType to_type,
             int64_t to_stride, int64_t count) {
  const auto run = [&]<class From, class To>(From, To) {
    convert_run(static_cast<const From*>(from), from_stride, static_cast<To*>(to), to_stride,
                count);
  };
  if (to_type == DType::kF32 && is_single_or_half(from_type)) {
    with_float_element(from_type, [&](auto element) { run(element, float{}); });
  } else if (from_type == DType::kF32 && is_single_or_half(to_type)) {
    with_float_element(to_type, [&](auto element) { run(float{}, element); });
  } else if (from_type == DType::kBool && to_type == DType::kF32) {
    run(Truth(), float{});
  } else if (from_type == DType::kBool && to_type == DType::kBool) {
    run(Truth(), Truth());
  } else {
    convert_lanes(from, from_type, from_stride, to, to_type, to_stride, count);
  }
}

void load(const LoopNest& nest, const NestedAccess& access, const std::byte* data,
          const Block& block, DType type, std::byte* values) {
  const int64_t element_size = size_of(access.dtype);
  const int64_t value_size = size_of(type);
  for_each_run(nest, access, block, [&](int64_t offset, int64_t at, int64_t count) {
    std::byte* to = values + at * value_size;
    if (!access.is_packed) {
      return convert(data + offset * element_size, access.dtype, access.column_stride, to, type, 1,
                     count);
    }
    std::array<std::byte, kBlockSize> bits;
    for (int64_t i = 0; i < count; ++i)
      bits[i] = data[(offset + i) / 8] >> (offset + i) % 8 & std::byte{1};
    convert_lanes(bits.data(), DType::kBool, 1, to, type, 1, count);
  });
}

void store(const LoopNest& nest, const NestedAccess& access, std::byte* data, const Block& block,
           DType type, const std::byte* values) {
  const int64_t element_size = size_of(access.dtype);
  const int64_t value_size = size_of(type);
  for_each_run(nest, access, block, [&](int64_t offset, int64_t at, int64_t count) {
    const std::byte* from = values + at * value_size;
    if (!access.is_packed) {
      return convert(from, type, 1, data + offset * element_size, access.dtype,
                     access.column_stride, count);
    }
    std::array<std::byte, kBlockSize> bits;
    convert_lanes(from, type, 1, bits.data(), DType::kBool, 1, count);
    std::byte* bytes = data + offset / 8;
    std::fill_n(bytes, count / 8, std::byte{});
    for (int64_t i = 0; i < count; ++i) bytes[i / 8] |= bits[i] << i % 8;
  });
}

void select_floats(const uint8_t* __restrict condition, const float* __restrict if_true,
                   const float* __restrict if_false, float* __restrict out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const std::pair choices(if_true[i], if_false[i]);
    out[i] = condition[i] != 0 ? choices.first : choices.second;
  }
}

void compute_floats(ScalarFn fn, const float* __restrict a, const float* __restrict b, void* out,
                    int64_t count) {
  const auto map = [&](simd::Transcendental function) {
    simd::map(function, a, static_cast<float*>(out), count);
  };
  if (fn == ScalarFn::kExp) return map(simd::Transcendental::kExp);
  if (fn == ScalarFn::kLog) return map(simd::Transcendental::kLog);
  if (fn == ScalarFn::kTanh) return map(simd::Transcendental::kTanh);
  if (fn == ScalarFn::kErf) return map(simd::Transcendental::kErf);
  with_function<float>(fn, [&](auto function) {
    auto* __restrict results = static_cast<decltype(function(0, 0))*>(out);
    for (int64_t i = 0; i < count; ++i) results[i] = function(a[i], b[i]);
  });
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
    std::byte* next = memory_.data();
    for (size_t id = 0; id < nest.body.size(); ++id) {
      const Instruction& instruction = nest.body[id];
      values_.at(id) = registers_[id] = next;
      next += kBlockSize * size_of(instruction.type);
      if (instruction.fn != ScalarFn::kConstant) continue;
      const uint64_t bits = instruction.constant.bits();
      convert(&bits, instruction.type, 0, registers_[id], instruction.type, 1, kBlockSize);
    }
    for (const auto& [access, value] : nest.stores) is_stored_[value] = true;
  }

  void run(const Block& block) {
    for (size_t id = 0; id < nest_.body.size(); ++id) {
      const ScalarFn fn = nest_.body[id].fn;
      if (fn == ScalarFn::kLoad) {
        run_load(id, block);
      } else if (fn != ScalarFn::kConstant) {
        run_function(id, block.size());
      }
    }
    for (size_t i = 0; i < nest_.accumulators.size(); ++i) run_accumulator(i, block);
    for (size_t i = 0; i < nest_.stores.size(); ++i) {
      const auto& [access, value] = nest_.stores[i];
      store(nest_, access, pointer(nest_.loads.size() + i), block, nest_.body[value].type,
            values_[value]);
    }
  }

 private:
  std::byte* pointer(size_t access) const {
    return static_cast<std::byte*>(tile_.pointers[access]);
  }
  const float* floats(int id) const { return reinterpret_cast<const float*>(values_[id]); }

  void run_load(size_t id, const Block& block) {
    const DType type = nest_.body[id].type;
    const int number = nest_.body[id].args[0];
    const NestedAccess& access = nest_.loads[number];
    // A value that is stored is copied first, since an earlier store may overwrite its input. A
    // bool is made 0 or 1 on the way.
    if (access.dtype == type && type != DType::kBool && is_contiguous(access, block) &&
        !is_stored_[id]) {
      values_[id] = pointer(number) + start_of(nest_, access, block, 0) * size_of(type);
    } else {
      load(nest_, access, pointer(number), block, type, registers_[id]);
      values_[id] = registers_[id];
    }
  }

  void run_function(size_t id, int64_t count) const {
    const Instruction& instruction = nest_.body[id];
    const auto [a, b, c] = instruction.args;
    const DType operand_type = nest_.body[a].type;
    std::byte* out = registers_[id];
    if (instruction.fn == ScalarFn::kConvert) {
      convert(values_[a], operand_type, 1, out, instruction.type, 1, count);
    } else if (instruction.fn == ScalarFn::kSelect && instruction.type == DType::kF32) {
      select_floats(reinterpret_cast<const uint8_t*>(values_[a]), floats(b), floats(c),
                    reinterpret_cast<float*>(out), count);
    } else if (operand_type == DType::kF32) {
      compute_floats(instruction.fn, floats(a), floats(arity(instruction.fn) > 1 ? b : a), out,
                     count);
    } else {
      compute_lanes(instruction, operand_type, values_[a], values_[b], values_[c], out, count);
    }
  }

  void run_accumulator(size_t number, const Block& block) const {
    const Accumulator& accumulator = nest_.accumulators[number];
    const int value = accumulator.value;
    double* lanes = tile_.accumulators + number * tile_.lanes;
    const int64_t step = nest_.reduces_columns ? kReductionLanes : block.columns;
    if (!nest_.reduces_columns) lanes += block.first_column;
    for (int64_t at = 0; at < block.size(); at += step) {
      const int64_t count = std::min(step, block.size() - at);
      if (nest_.body[value].type == DType::kF32) {
        accumulate(accumulator.kind, floats(value) + at, lanes, count);
      } else {
        accumulate_lanes(accumulator, values_[value] + at * sizeof(double), lanes, count);
      }
    }
  }

  const LoopNest& nest_;
  const Tile& tile_;
  // The registers lie one after another, each as wide as its type.
  alignas(64)
      std::array<std::byte, LoopProgram::kMaxInstructions * kBlockSize * sizeof(double)> memory_;
  std::array<std::byte*, LoopProgram::kMaxInstructions> registers_;
  std::array<const std::byte*, LoopProgram::kMaxInstructions> values_;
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
