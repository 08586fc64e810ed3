#include "integration/api/differentiation.h"

#include "graph/ir/pause.h"
#include "graph/ir/tracer.h"
#include "ops/core/tape.h"
#include "ops/defs/convert.h"
#include "runtime/scoped_value.h"
#include "tandem/ops.h"

namespace tandem {
namespace {

std::vector<std::optional<TensorType>> gradient_types(TensorSpan outputs) {
  std::vector<std::optional<TensorType>> types;
  for (const Tensor& output : outputs)
    types.push_back(output.requires_grad() ? std::optional(output.type()) : std::nullopt);
  return types;
}

Tensors with_tape(Tensors outputs) {
  std::erase_if(outputs, std::not_fn(&Tensor::requires_grad));
  return outputs;
}

}  // namespace

Differentiation::Differentiation(TensorSpan inputs, TensorSpan sources) {
  if (sources.empty()) fail("forward: name a tensor to take the gradient of");
  for (const Tensor& source : sources) {
    const auto is_source = [&](const Tensor& input) { return input.impl() == source.impl(); };
    const auto input = std::ranges::find_if(inputs, is_source);
    if (std::ranges::count_if(inputs, is_source) > 1)
      fail("forward: the source {} is two of the inputs: pass `detach()` for one", source.type());
    if (input == inputs.end() && !source.requires_grad())
      fail("forward: {} is no input, so call require_grad on it first", source.type());
    sources_.push_back(input == inputs.end() ? Source{.captured = source}
                                             : Source{static_cast<int>(input - inputs.begin())});
  }
}

Differentiation::Differentiation(size_t inputs, std::span<const int> sources) {
  for (const int input : sources) {
    if (input < 0 || input >= inputs)
      fail("input {} is a source, but the call has {}", input, inputs);
    sources_.push_back({input});
  }
}

std::string Differentiation::key() const {
  std::string text;
  for (const auto& [input, captured] : sources_) {
    text += input != kNone ? fmt::format(" {}", input)
                           : fmt::format(" {}", fmt::ptr(captured.impl().get()));
  }
  return text;
}

Differentiation::Taped Differentiation::run_forward(const Function& function,
                                                    TensorSpan inputs) const {
  Tensors arguments;
  for (const Tensor& input : inputs) arguments.push_back(input.detach());
  Taped taped;
  for (const auto& [input, captured] : sources_)
    taped.sources.push_back(input != kNone ? arguments[input].require_grad() : captured);
  taped.outputs = function(arguments);
  if (with_tape(taped.outputs).empty())
    fail("forward: no output is computed from a tensor that requires a gradient");
  return taped;
}

Tensors Differentiation::Taped::pull_back(TensorSpan gradients, bool keeps_tape) const {
  return tandem::pull_back(
      with_tape(outputs),
      conform_gradients(gradients, gradient_types(outputs), sources[0].device()), sources,
      keeps_tape);
}

Differentiation::Traced Differentiation::trace_both(const Function& function, TypeSpan inputs,
                                                    Device device) const {
  Traced traced;
  const auto both_passes = [&](TensorSpan arguments) {
    const Taped taped = run_forward(function, arguments);
    traced.takes = gradient_types(taped.outputs);
    const Tensors taking = with_tape(taped.outputs);
    const NoGrad no_grad;
    const ScopedValue phase(op_context().origin.phase, Phase::kBackward);
    Tensors results = taped.outputs;
    Tensors given = apply_op(Pause{results.size(), types_of(taking)}, results);
    for (Tensor& gradient : pull_back(taking, std::move(given), taped.sources)) {
      traced.gives.push_back(gradient.defined());
      if (gradient.defined()) results.push_back(std::move(gradient));
    }
    return results;
  };
  Graph& graph = traced.graph = trace(both_passes, inputs, device);
  // State such as running statistics must change even if no backward pass follows.
  Node& pause = graph.nodes[find_pause(graph)];
  for (const Capture& capture : graph.captures) {
    if (capture.update != kNone) pause.inputs.push_back(capture.update);
  }
  return traced;
}

Tensors conform_gradients(TensorSpan given, std::span<const std::optional<TensorType>> takes,
                          Device device) {
  if (given.size() != takes.size())
    fail("backward: the function has {} outputs, but got {} gradients", takes.size(), given.size());
  Tensors gradients;
  for (size_t i = 0; i < given.size(); ++i) {
    if (!takes[i]) continue;
    if (given[i].defined() &&
        (given[i].shape() != takes[i]->shape() || given[i].device() != device)) {
      fail("backward: output {} is {} on {}, but its gradient is {} on {}", i, *takes[i],
           device.name(), given[i].type(), given[i].device().name());
    }
    gradients.push_back(given[i].defined() ? convert(given[i].detach(), *takes[i])
                                           : full(*takes[i], 0, device));
  }
  return gradients;
}

}  // namespace tandem
