#include "ops/defs/quantize.h"

#include <cmath>

#include "ops/codes/bit_allocation.h"
#include "ops/reference/kernels.h"

namespace tandem {
namespace {

// Returns the sum of the squared ranges for each row of groups.
std::vector<double> write_bounds(const Coding& coding, const std::vector<float>& values,
                                 std::byte* pool) {
  std::vector<double> energies(coding.groups());
  for_each_index({coding.groups(), coding.columns}, [&](const Shape& at) {
    std::vector<float> group;
    for (int64_t row = at[0] * Coding::kGroupRows;
         row < coding.rows() && group.size() < Coding::kGroupRows; ++row) {
      group.push_back(values[row * coding.columns + at[1]]);
    }
    const auto [minimum, range] =
        GroupBounds::around(std::ranges::min(group), std::ranges::max(group));
    reinterpret_cast<BFloat16*>(pool + coding.minima())[at[0] * coding.columns + at[1]] = minimum;
    reinterpret_cast<BFloat16*>(pool + coding.ranges())[at[0] * coding.columns + at[1]] = range;
    energies[at[0]] += std::pow(static_cast<float>(range), 2);
  });
  return energies;
}

}  // namespace

void run_reference_quantize(const Problem& problem, const KernelArgs& args) {
  const auto& op = problem.op.get<Quantize>();
  LoopProgram program = op.program;
  std::vector<void*> outputs(args.outputs.begin(), args.outputs.end());
  std::vector matrices(op.codings.size(), std::vector<float>(program.points()));
  for (auto& [access, value] : program.stores) {
    if (access.operand != kInnerOperand) continue;
    access.operand = static_cast<int>(outputs.size());
    outputs.push_back(matrices[outputs.size() - args.outputs.size()].data());
  }
  run_reference_program(program, {args.inputs, outputs, nullptr, args.stream});

  auto* pool = static_cast<std::byte*>(const_cast<void*>(args.inputs[Quantize::kPool]));
  for (size_t i = 0; i < matrices.size(); ++i) {
    const Coding& coding = op.codings[i];
    const CodingControls& controls = op.controls_of(i, args.inputs[Quantize::kControls]);
    static_cast<float*>(args.outputs[0])[i] = place_samples(
        coding, controls, write_bounds(coding, matrices[i], pool), op.most_bits, pool);
    for (int64_t element = 0; element < coding.elements(); ++element) {
      encode_element(coding, pool, controls.key, element, matrices[i][element]);
    }
  }
}

}  // namespace tandem
