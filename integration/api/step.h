// A compiled function has one step for each kind of call.
#pragma once

#include "graph/run/executable.h"
#include "integration/api/differentiation.h"
#include "ops/core/apply.h"
#include "ops/core/tensor_impl.h"

namespace tandem {

// What one graph is for.
struct Signature {
  Signature(TypeSpan types, Device device) : types(types.begin(), types.end()), device(device) {}

  explicit Signature(TensorSpan inputs)
      : types(types_of(inputs)), device(inputs.empty() ? Device() : inputs[0].device()) {
    for (const Tensor& input : inputs) {
      if (input.device() != device) {
        fail("a compiled function got one input on {} and another on {}", device.name(),
             input.device().name());
      }
      existing_bytes += counted_bytes(input);
    }
  }

  std::string key() const {
    return fmt::format("{} {}{}", device.name(), types, gradients ? gradients->key() : "");
  }

  Types types;
  Device device;
  std::optional<Differentiation> gradients;
  // Of the inputs, which a plan counts itself.
  int64_t existing_bytes = 0;
};

struct CompiledStep {
  Signature signature;
  // Without its graph.
  Differentiation::Traced traced;
  std::vector<std::function<void()>> after_call;
  // Empty in eager mode.
  std::optional<Executable> executable;
};

}  // namespace tandem
