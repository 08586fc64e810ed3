// The ops that move elements and do no arithmetic on them, and dropout's mask.
#include <cstring>
#include <numeric>

#include "ops/defs/dropout.h"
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

void run_reference_gather_grad(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<GatherGrad>();
  std::vector<double> totals(op.table.elements());
  for_each_pick(op.table, op.axis, {problem.inputs[1], nullptr}, args.inputs[1], problem.inputs[0],
                [&](int64_t from, int64_t to) {
                  if (to >= 0) totals[to] += load_element(args.inputs[0], op.table.dtype(), from);
                });
  convert_elements(totals.data(), DType::kF64, args.outputs[0], op.table.dtype(),
                   std::ssize(totals));
}

void run_reference_keep_mask(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<KeepMask>();
  const int64_t draw = *static_cast<const int64_t*>(args.inputs[0]);
  for (int64_t i = 0; i < op.type.elements(); ++i) {
    store_element(args.outputs[0], DType::kBool, i, op.keeps(draw, i) ? 1 : 0);
  }
}

}  // namespace tandem
