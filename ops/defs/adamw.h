#pragma once

#include <array>

#include "ops/core/op.h"

namespace tandem {

// Gives the new weight and its two averages, in one pass over memory.
struct AdamWUpdate {
  static constexpr std::string_view kName = "adamw_update";
  static constexpr OpTraits kTraits{.kind = OpKind::kMap};
  // The last four are scalars. The gradient's factor may be left out, and if it is 0 nothing
  // changes.
  enum Operand : uint8_t { kWeight, kMean, kSquare, kGradient, kRate, kStepSize, kUnbias, kFactor };

  std::array<double, 2> betas;
  float epsilon = 0;
  float weight_decay = 0;

  static void fields(auto& self, auto&& visit) {
    visit("betas", self.betas);
    visit("epsilon", self.epsilon);
    visit("weight_decay", self.weight_decay);
  }
  Types infer(TypeSpan in) const { return {in[kWeight], in[kMean], in[kSquare]}; }
  Cost cost(TypeSpan in, TypeSpan) const { return {.flops = 16 * in[kWeight].elements()}; }

  // The rule, for a loop program's scalars and for plain floats, so that both give the same bits.
  template <class T>
  std::array<T, 3> next(const T* in, T gradient, const auto& constant, const auto& root) const {
    const T mean = in[kMean] + (gradient - in[kMean]) * constant(1 - betas[0]);
    const T square = in[kSquare] + (gradient * gradient - in[kSquare]) * constant(1 - betas[1]);
    const T change = mean * in[kStepSize] / (root(square) * in[kUnbias] + constant(epsilon));
    return {in[kWeight] - (change + in[kWeight] * (in[kRate] * constant(weight_decay))), mean,
            square};
  }

  Scalars compute(ScalarBuilder&, const Scalars& in) const {
    const bool has_factor = in.size() > kFactor;
    const auto results = next(
        in.data(), has_factor ? in[kGradient] * in[kFactor] : in[kGradient],
        [&](double value) { return in[kWeight].constant(value); },
        [](Scalar x) { return x.call(ScalarFn::kSqrt); });
    Scalars stored;
    for (const Scalar result : results)
      stored.push_back(has_factor ? select(is_zero(in[kFactor]), in[stored.size()], result)
                                  : result);
    return stored;
  }
};

}  // namespace tandem
