// AdamW has too much arithmetic for the interpreter to keep up with memory.
#include "ops/defs/adamw.h"

#include <algorithm>
#include <cmath>
#include <cstring>

#include "ops/cpu/kernels.h"
#include "runtime/threads.h"

namespace tandem {
namespace {

using Update = AdamWUpdate;

constexpr int64_t kWeightsInTask = 64 << 10;

// An output may be its own input.
TANDEM_VECTORISED void update_weights(const Update op, const KernelArgs& args, float factor,
                                      int64_t begin, int64_t end) {
  std::array<const float*, Update::kFactor> in{};
  for (size_t i = 0; i < in.size(); ++i) in[i] = static_cast<const float*>(args.inputs[i]);
  const std::array scalars{*in[Update::kRate], *in[Update::kStepSize], *in[Update::kUnbias]};
  auto* weights = static_cast<float*>(args.outputs[Update::kWeight]);
  auto* means = static_cast<float*>(args.outputs[Update::kMean]);
  auto* squares = static_cast<float*>(args.outputs[Update::kSquare]);
#ifndef __clang__
#pragma GCC ivdep
#endif
  for (int64_t i = begin; i < end; ++i) {
    const std::array operands{in[0][i],   in[1][i],   in[2][i],  in[3][i],
                              scalars[0], scalars[1], scalars[2]};
    const auto [weight, mean, square] = op.next(
        operands.data(), operands[Update::kGradient] * factor,
        [](double value) { return static_cast<float>(value); },
        [](float x) { return std::sqrt(x); });
    weights[i] = weight;
    means[i] = mean;
    squares[i] = square;
  }
}

void list_adamw(const Problem& problem, const Offer& offer) {
  const TensorType& type = problem.inputs[Update::kWeight];
  const auto tensors = std::span(problem.inputs).first(Update::kRate);
  if (type.dtype() != DType::kF32 || std::ranges::count(tensors, type) != Update::kRate) return;
  offer(plain_candidate(
      [op = problem.op.get<Update>(), type, threads = problem.threads](const KernelArgs& args) {
        const float factor = args.inputs.size() > Update::kFactor
                                 ? *static_cast<const float*>(args.inputs[Update::kFactor])
                                 : 1;
        if (factor == 0) {
          for (size_t i = 0; i < args.outputs.size(); ++i)
            std::memmove(args.outputs[i], args.inputs[i], type.bytes());
          return;
        }
        parallel_for(threads, ceil_div(type.elements(), kWeightsInTask), [&](int64_t task, int) {
          update_weights(op, args, factor, task * kWeightsInTask,
                         std::min((task + 1) * kWeightsInTask, type.elements()));
        });
      }));
}

}  // namespace

void add_adamw(KernelTable& table) {
  table.add({"update", DeviceKind::kCpu, is_one_of<AdamWUpdate>, list_adamw});
}

}  // namespace tandem
