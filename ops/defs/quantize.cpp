#include "ops/defs/quantize.h"

namespace tandem {

Types Quantize::infer(TypeSpan in) const {
  program.check_operands(kName, in, outputs);
  const auto suits = [&](const Coding& coding) {
    return program.extents == Shape{coding.rows(), coding.columns} &&
           coding.columns % Coding::kColumnStep == 0 && coding.end_of_header() <= in[kPool].bytes();
  };
  if (codings.size() != quantized_values().size() || !std::ranges::all_of(codings, suits) ||
      in[kControls].bytes() < (first_control + codings.size()) * sizeof(CodingControls)) {
    fail("{}: the pool {} and the controls {} do not suit the program", kName, in[kPool],
         in[kControls]);
  }
  return outputs;
}

// The program runs twice. A value takes a minimum and a maximum, then a shift, a scale and noise.
Cost Quantize::cost(TypeSpan, TypeSpan) const {
  return {.flops = program.points() * (2 * program.arithmetic() + 5 * std::ssize(codings))};
}

std::vector<int> Quantize::quantized_values() const {
  std::vector<int> values;
  for (const auto& [access, value] : program.stores) {
    if (access.operand == kInnerOperand) values.push_back(value);
  }
  return values;
}

}  // namespace tandem
