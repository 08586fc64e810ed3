// The ops that move elements and do no arithmetic on them, and dropout's mask.
#include <cstring>
#include <numeric>

#include "ops/defs/draw.h"
#include "ops/defs/gather.h"
#include "ops/defs/rearrange.h"
#include "ops/reference/kernels.h"

namespace tandem {
namespace {

void copy_element(void* to, int64_t to_index, const void* from, int64_t from_index, DType dtype) {
  const int64_t size = size_of(dtype);
  std::memcpy(static_cast<std::byte*>(to) + to_index * size,
              static_cast<const std::byte*>(from) + from_index * size, size);
}

// Calls `visit(place in the result, place in the table or -1)`, by logical indices.
void for_each_pick(const TensorType& table, int axis, const HostOperand& indices,
                   const void* index_data, const TensorType& result,
                   const std::function<void(int64_t, int64_t)>& visit) {
  const GatherGeometry geometry(table, axis, indices.type());
  const HostOperand in_table(table, nullptr);
  const HostOperand in_result(result, nullptr);
  for_each_index(result.shape(), [&](const Shape& at) {
    const auto pick = std::span(at).subspan(axis, indices.type().rank());
    const int64_t entry =
        geometry.entry(static_cast<const int64_t*>(index_data)[indices.offset(pick)]);
    Shape source = at;
    source.insert(source.erase(source.begin() + axis, source.begin() + axis + std::ssize(pick)),
                  entry);
    visit(in_result.offset(at), entry < 0 ? -1 : in_table.offset(source));
  });
}

}  // namespace

void run_reference_rearrange(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<Rearrange>();
  for (int64_t i = 0; op.fills && i < op.to.elements(); ++i)
    op.fill.to(op.to.dtype()).store(args.outputs[0], i);
  for (size_t i = 0; i < op.boxes.size(); ++i) {
    const Box& box = op.boxes[i];
    for_each_index(box.extents, [&](const Shape& at) {
      const auto place = [&](const Box::Side& side) {
        return std::inner_product(at.begin(), at.end(), side.strides.begin(), side.offset);
      };
      copy_element(args.outputs[0], place(box.to), args.inputs[i], place(box.from), op.to.dtype());
    });
  }
}

void run_reference_gather(const Problem& problem, const KernelArgs& args) {
  const TensorType& result = problem.outputs[0];
  std::memset(args.outputs[0], 0xff, result.bytes());
  for_each_pick(problem.inputs[0], problem.op.get<Gather>().axis, {problem.inputs[1], nullptr},
                args.inputs[1], result, [&](int64_t to, int64_t from) {
                  if (from >= 0)
                    copy_element(args.outputs[0], to, args.inputs[0], from, result.dtype());
                });
}

void run_reference_scatter(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<Scatter>();
  const DType dtype = op.table.dtype();
  const auto run_in = [&]<class T>(DType wide, T start) {
    std::vector<T> totals(op.table.elements(), start);
    op.with_combination<T>([&](auto combined) {
      for_each_pick(op.table, op.axis, {problem.inputs[1], nullptr}, args.inputs[1],
                    problem.inputs[0], [&](int64_t from, int64_t to) {
                      if (to >= 0)
                        totals[to] =
                            combined(totals[to], Number::at(args.inputs[0], dtype, from).as<T>());
                    });
    });
    convert_elements(totals.data(), wide, args.outputs[0], dtype, std::ssize(totals));
  };
  is_float(dtype) ? run_in(DType::kF64, op.start().as<double>())
                  : run_in(dtype, op.start().as<int64_t>());
}

void run_reference_draw(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<Draw>();
  const uint32_t key = op.key(*static_cast<const int64_t*>(args.inputs[0]));
  for (int64_t i = 0; i < op.type.elements(); ++i) {
    const float noise = Draw::noise(key, i);
    store_element(args.outputs[0], problem.outputs[0].dtype(), i,
                  !op.rate            ? noise
                  : noise >= *op.rate ? 1
                                      : 0);
  }
}

}  // namespace tandem
