#include "ops/loops/program.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>

#include "ops/loops/prune.h"
#include "runtime/error.h"
#include "runtime/types.h"

namespace tandem {
namespace {

std::string describe(const Access& access) {
  if (access.coding) {
    return fmt::format("{} {} by {}", access.operand, *access.coding, format_shape(access.strides));
  }
  return fmt::format("{} {} by {}", access.operand,
                     access.is_packed ? "bits" : format_as(access.dtype),
                     format_shape(access.strides));
}

}  // namespace

std::string_view format_as(Reducer reducer) {
  return std::array{"sum", "mean", "max", "variance"}.at(static_cast<size_t>(reducer));
}

std::string format_as(const Coding& coding) {
  return fmt::format("codes[{},{},{}] at {}", coding.samples, coding.sample_rows, coding.columns,
                     coding.header);
}

int64_t LoopProgram::points() const {
  return std::accumulate(extents.begin(), extents.end(), int64_t{1}, std::multiplies());
}

int64_t LoopProgram::arithmetic() const {
  return std::ssize(reductions) +
         std::ranges::count_if(body, [](const Instruction& i) { return arity(i.fn) > 0; });
}

void LoopProgram::check_operands(std::string_view op, std::span<const TensorType> in,
                                 std::span<const TensorType> out) const {
  const auto suits = [&](const Access& access, const TensorType& type) {
    int64_t count = 1;
    for (size_t axis = 0; axis < extents.size(); ++axis)
      count += (extents[axis] - 1) * access.strides.at(axis);
    if (access.coding)
      return access.coding->elements() == count && access.coding->end_of_header() <= type.bytes();
    return type.dtype() == access.dtype && type.elements() * (access.is_packed ? 8 : 1) == count;
  };
  const auto check = [&](const Access& access, std::span<const TensorType> types) {
    if (access.operand == kInnerOperand) return;
    if (access.operand >= types.size() || !suits(access, types[access.operand])) {
      fail("{}: operand {} of ({}) does not suit the program", op, access.operand,
           fmt::join(types, ", "));
    }
  };
  for (const Access& load : loads) check(load, in);
  for (const Store& store : stores) check(store.access, out);
  for (const Reduction& reduction : reductions) check(reduction.access, out);
}

bool LoopProgram::can_overwrite(int input, int output) const {
  const auto store =
      std::ranges::find(stores, output, [](const Store& s) { return s.access.operand; });
  return store != stores.end() && std::ranges::all_of(loads, [&](const Access& load) {
           return load.operand != input || (load.strides == store->access.strides && !load.coding &&
                                            load.is_packed == store->access.is_packed &&
                                            size_of(load.dtype) == size_of(store->access.dtype));
         });
}

std::string format_as(const LoopProgram& program) {
  std::string text = fmt::format("over {} {{\n", format_shape(program.extents));
  for (size_t i = 0; i < program.loads.size(); ++i) {
    text += fmt::format("  load {} is input {}\n", i, describe(program.loads[i]));
  }
  text += format_body(program.body);
  for (const Store& store : program.stores) {
    text += fmt::format("  output {} = ${}\n", describe(store.access), store.value);
  }
  for (const Reduction& reduction : program.reductions) {
    text += fmt::format("  output {} = {} ${}\n", describe(reduction.access), reduction.reducer,
                        reduction.value);
  }
  return text + "}";
}

Shape squeezed(const Shape& shape) {
  Shape result = shape;
  std::erase(result, 1);
  return result;
}

Access LoopBuilder::access(int operand, const TensorType& type, const Shape& space) const {
  TANDEM_CHECK(squeezed(space) == program_.extents);
  const Shape strides = type.strides();
  const int missing = static_cast<int>(space.size()) - type.rank();
  Access result{operand, type.dtype(), {}};
  for (int axis = 0; axis < space.size(); ++axis) {
    if (space[axis] == 1) continue;
    const bool moves = axis >= missing && type.dim(axis - missing) != 1;
    result.strides.push_back(moves ? strides[axis - missing] : 0);
  }
  return result;
}

Scalar LoopBuilder::load(int input, const TensorType& type, const Shape& space) {
  Access wanted = access(input, type, space);
  const auto number = std::ranges::find(program_.loads, wanted) - program_.loads.begin();
  if (number == program_.loads.size()) program_.loads.push_back(std::move(wanted));
  return scalars_.load(static_cast<int>(number), type.dtype());
}

void LoopBuilder::store(int output, const TensorType& type, Scalar value) {
  // The store rounds by itself.
  const Instruction& source = scalars_.body()[value.id];
  const bool rounded_twice = source.fn == rounding_to(type.dtype());
  program_.stores.push_back(
      {access(output, type, type.shape()), rounded_twice ? source.args[0] : value.id});
}

void LoopBuilder::reduce(int output, const TensorType& type, const Shape& space, Reducer reducer,
                         Scalar value) {
  const DType term = is_integer(type.dtype()) ? DType::kI64 : type.dtype();
  program_.reductions.push_back({access(output, type, space), value.to(term).id, reducer});
}

LoopProgram LoopBuilder::finish() && {
  program_.body = scalars_.body();
  drop_unused_instructions(program_);
  return std::move(program_);
}

}  // namespace tandem
