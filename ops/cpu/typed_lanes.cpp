#include "ops/cpu/typed_lanes.h"

#include "ops/loops/arithmetic.h"

namespace tandem {
namespace {

template <class T>
void select_lanes(const uint8_t* __restrict condition, const T* __restrict if_true,
                  const T* __restrict if_false, T* __restrict out, int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    const std::pair choices(if_true[i], if_false[i]);
    out[i] = condition[i] != 0 ? choices.first : choices.second;
  }
}

template <class T>
void map_lanes(auto function, const T* __restrict a, const T* __restrict b, void* out,
               int64_t count) {
  auto* __restrict results = static_cast<decltype(function(*a, *b))*>(out);
  for (int64_t i = 0; i < count; ++i) results[i] = function(a[i], b[i]);
}

}  // namespace

void compute_lanes(const Instruction& instruction, DType operand_type, const void* a, const void* b,
                   const void* c, void* out, int64_t count) {
  if (instruction.fn == ScalarFn::kConvert)
    return convert_lanes(a, operand_type, 1, out, instruction.type, 1, count);
  if (instruction.fn == ScalarFn::kSelect) {
    return with_arithmetic_type(instruction.type, [&]<class T>(T) {
      select_lanes(static_cast<const uint8_t*>(a), static_cast<const T*>(b),
                   static_cast<const T*>(c), static_cast<T*>(out), count);
    });
  }
  with_arithmetic_type(operand_type, [&]<class T>(T) {
    with_function<T>(instruction.fn, [&](auto function) {
      map_lanes(function, static_cast<const T*>(a),
                static_cast<const T*>(arity(instruction.fn) > 1 ? b : a), out, count);
    });
  });
}

void convert_lanes(const void* from, DType from_type, int64_t from_stride, void* to, DType to_type,
                   int64_t to_stride, int64_t count) {
  with_element_type(from_type, [&]<class From>(From) {
    with_element_type(to_type, [&]<class To>(To) {
      const From* __restrict source = static_cast<const From*>(from);
      To* __restrict target = static_cast<To*>(to);
      for (int64_t i = 0; i < count; ++i)
        target[i * to_stride] = converted<To>(source[i * from_stride]);
    });
  });
}

void accumulate_lanes(const Accumulator& accumulator, const void* values, double* totals,
                      int64_t count) {
  for (int64_t i = 0; i < count; ++i) {
    double value = 0;
    std::memcpy(&value, static_cast<const std::byte*>(values) + i * sizeof value, sizeof value);
    if (accumulator.kind == Accumulator::Kind::kSumOfSquares) value *= value;
    totals[i] = accumulator.merge(totals[i], value);
  }
}

}  // namespace tandem
