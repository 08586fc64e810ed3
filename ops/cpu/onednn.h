// Turns a oneDNN primitive into a kernel. Only the onednn_*.cpp files include this.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

#include "ops/kernels/table.h"

namespace tandem::onednn {

const dnnl::engine& engine();
// Scratch memory is ours, results repeat, and fp32 stays fp32 whatever the environment says.
dnnl::primitive_attr attributes();

dnnl::memory::data_type data_type(DType dtype);
dnnl::memory::desc describe(const TensorType& type);

// Ties an argument of the primitive to an operand of the kernel. If the primitive wants another
// layout or type than the operand has, the kernel converts through its workspace.
struct Binding {
  int argument;
  bool is_output;
  int operand;
  dnnl::memory::desc stored;
};
inline Binding input(int argument, int operand, const dnnl::memory::desc& stored) {
  return {argument, false, operand, stored};
}
inline Binding output(int argument, int operand, const dnnl::memory::desc& stored) {
  return {argument, true, operand, stored};
}

// Named after oneDNN's implementation.
Candidate candidate(const dnnl::primitive_desc_base& primitive, std::vector<Binding> bindings,
                    int threads);

struct Matrix {
  int64_t rows;
  int64_t columns;
  // Whether its columns, and not its rows, are contiguous.
  bool transposed = false;
};
// Inputs 0 and 1 are the factors, `count` of each, and the product is row-major.
Candidate matrix_product(const Matrix& a, const Matrix& b, DType dtype, int threads,
                         int64_t count = 1);

// Whether it is one of oneDNN's plain loops, which are far too slow to time.
bool is_reference(const dnnl::primitive_desc_base& primitive);

// Without AVX-512, oneDNN has no bf16 arithmetic to speak of, so bf16 operands are widened.
DType compute_type(DType stored);

// Sets the thread count, which a primitive is specialised for, and lists the candidates.
KernelFamily family(std::string name, std::function<bool(const Op&)> serves,
                    std::function<void(const Problem&, const Offer&)> list);

}  // namespace tandem::onednn
