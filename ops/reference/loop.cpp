#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/defs/fused.h"
#include "ops/reference/kernels.h"

namespace tandem {
namespace {

int64_t offset(const Access& access, const Shape& index) {
  return std::inner_product(index.begin(), index.end(), access.strides.begin(), int64_t{0});
}

Number load_at(const void* data, const Access& access, int64_t at) {
  if (access.coding) return decode_element(*access.coding, static_cast<const std::byte*>(data), at);
  if (!access.is_packed) return Number::at(data, access.dtype, at);
  return {DType::kBool, static_cast<const uint8_t*>(data)[at / 8] >> at % 8 & 1};
}

void store_at(void* data, const Access& access, int64_t at, Number value) {
  if (!access.is_packed) return value.to(access.dtype).store(data, at);
  uint8_t& byte = static_cast<uint8_t*>(data)[at / 8];
  byte = value.as<Truth>().byte != 0 ? byte | 1U << at % 8 : byte & ~(1U << at % 8);
}

int64_t reduce(Reducer reducer, const std::vector<int64_t>& values) {
  if (reducer == Reducer::kMax) return std::ranges::max(values);
  uint64_t wrapped = 0;
  for (const int64_t value : values) wrapped += static_cast<uint64_t>(value);
  return static_cast<int64_t>(wrapped);
}

double reduce(Reducer reducer, const std::vector<double>& values) {
  const double total = std::accumulate(values.begin(), values.end(), 0.0);
  const double mean = total / static_cast<double>(values.size());
  if (reducer == Reducer::kSum) return total;
  if (reducer == Reducer::kMean) return mean;
  if (reducer == Reducer::kMax) {
    const auto nan = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
    return nan != values.end() ? *nan : std::ranges::max(values);
  }
  double squares = 0;
  for (const double value : values) squares += (value - mean) * (value - mean);
  return squares / static_cast<double>(values.size());
}

template <class T>
Number reduce_as(DType dtype, Reducer reducer, const std::vector<Number>& terms) {
  std::vector<T> values(terms.size());
  std::ranges::transform(terms, values.begin(), &Number::as<T>);
  return {dtype, reduce(reducer, values)};
}

}  // namespace

void run_reference_program(const LoopProgram& program, const KernelArgs& args) {
  // For each reduction and each of its results, the values that go into it.
  std::vector<std::map<int64_t, std::vector<Number>>> terms(program.reductions.size());
  std::vector<Number> values(program.body.size());

  for_each_index(program.extents, [&](const Shape& index) {
    for (size_t id = 0; id < values.size(); ++id) {
      const Instruction& instruction = program.body[id];
      if (instruction.fn != ScalarFn::kLoad) {
        values[id] = evaluate(instruction, values);
        continue;
      }
      const Access& load = program.loads[instruction.args[0]];
      values[id] =
          load_at(args.inputs[load.operand], load, offset(load, index)).to(instruction.type);
    }
    for (const auto& [access, value] : program.stores) {
      store_at(args.outputs[access.operand], access, offset(access, index), values[value]);
    }
    for (size_t i = 0; i < terms.size(); ++i) {
      const Reduction& reduction = program.reductions[i];
      terms[i][offset(reduction.access, index)].push_back(values[reduction.value]);
    }
  });

  for (size_t i = 0; i < terms.size(); ++i) {
    const auto& [access, value, reducer] = program.reductions[i];
    for (const auto& [at, reduced] : terms[i]) {
      const auto total = is_integer(access.dtype) ? reduce_as<int64_t> : reduce_as<double>;
      total(access.dtype, reducer, reduced).store(args.outputs[access.operand], at);
    }
  }
}

void run_reference_loop(const Problem& problem, const KernelArgs& args) {
  const auto* batch = problem.op.get_if<FusedBatch>();
  if (batch == nullptr)
    return run_reference_program(problem.op.program(problem.inputs, problem.outputs), args);
  batch->for_each_member([&](const Fused& member, int input, int output) {
    run_reference_program(member.program, {args.inputs.subspan(input), args.outputs.subspan(output),
                                           nullptr, args.stream});
  });
}

}  // namespace tandem
