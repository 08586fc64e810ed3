// The reference back end: each op's definition, one element at a time, with sums in f64. It is the
// oracle for the other kernels, so it shares no loops with them.
#pragma once

#include <limits>

#include "ops/kernels/table.h"

namespace tandem {

// Reads a tensor in host memory by its logical index.
class HostOperand {
 public:
  // With a period, the data holds only that many elements, which repeat.
  HostOperand(TensorType type, const void* data,
              int64_t period = std::numeric_limits<int64_t>::max())
      : type_(std::move(type)), strides_(type_.strides()), data_(data), period_(period) {}

  const TensorType& type() const { return type_; }
  int64_t offset(std::span<const int64_t> index) const {
    int64_t result = 0;
    for (size_t axis = 0; axis < index.size(); ++axis) result += index[axis] * strides_[axis];
    return result;
  }
  double operator()(auto... index) const {
    const int64_t at = offset(std::array<int64_t, sizeof...(index)>{index...});
    return load_element(data_, type_.dtype(), at < period_ ? at : at % period_);
  }

 private:
  TensorType type_;
  Shape strides_;
  const void* data_;
  int64_t period_;
};

using HostOperands = std::vector<HostOperand>;

HostOperands host_operands(const Problem& problem, const KernelArgs& args);

// Calls `visit(index)` for every index of the shape, in row-major order.
void for_each_index(const Shape& shape, const std::function<void(const Shape&)>& visit);

// Stores `element(index)` at every index of the output.
void fill_output(const TensorType& type, void* data,
                 const std::function<double(const Shape&)>& element);

// One element of the result of a convolution, in any direction, or of a matrix product.
double reference_element(const Op& op, const HostOperands& in, const Shape& index);

void run_reference_program(const LoopProgram& program, const KernelArgs& args);
void run_reference_loop(const Problem& problem, const KernelArgs& args);
void run_reference_quantize(const Problem& problem, const KernelArgs& args);
void run_reference_rearrange(const Problem& problem, const KernelArgs& args);
void run_reference_gather(const Problem& problem, const KernelArgs& args);
void run_reference_scatter(const Problem& problem, const KernelArgs& args);
void run_reference_draw(const Problem& problem, const KernelArgs& args);
void run_reference_pool(const Problem& problem, const KernelArgs& args);
void run_reference_pool_grad(const Problem& problem, const KernelArgs& args);
void run_reference_batch_norm(const Problem& problem, const KernelArgs& args);
void run_reference_batch_norm_grad(const Problem& problem, const KernelArgs& args);

void add_reference_kernels(KernelTable& table);

}  // namespace tandem
