#include "graph/ir/tracer.h"

#include <atomic>

#include "ops/core/tensor_impl.h"
#include "runtime/scoped_value.h"

namespace tandem {

Tracer::Tracer(Graph& graph, Tags tags) : graph_(graph), tags_(tags) {
  static std::atomic<uint64_t> count = 0;
  id_ = ++count;
}

Tensor Tracer::tensor(ValueId value) const {
  return make_tensor({graph_.type(value), graph_.device, nullptr, id_, value});
}

ValueId Tracer::value(const Tensor& tensor) {
  if (tensor.impl()->trace == id_) return tensor.impl()->value;
  const Capture& captured = capture(tensor);
  return captured.update != kNone ? captured.update : captured.value;
}

void Tracer::require_device(Device device) const {
  if (device != graph_.device) {
    fail("a function compiled for {} uses a tensor on {}", graph_.device.name(), device.name());
  }
}

Capture& Tracer::capture(const Tensor& tensor) {
  require_device(buffer_of(tensor)->device());
  const auto [known, is_new] = captures_.try_emplace(tensor.impl().get(), graph_.captures.size());
  if (is_new) graph_.captures.push_back({tensor, graph_.add_value({tensor.type()})});
  return graph_.captures[known->second];
}

Tensors Tracer::record(const Op& op, TensorSpan inputs, TypeSpan outputs, Device device,
                       const ValueTag& tag) {
  require_device(device);
  std::vector<ValueId> operands;
  for (const Tensor& input : inputs) operands.push_back(value(input));
  Tensors results;
  for (const ValueId output :
       graph_.add_node(op, std::move(operands), outputs, tag.origin).outputs) {
    if (tags_ == Tags::kKeep) {
      graph_.values[output].tag = tag;
      graph_.values[output].tag.output = static_cast<int>(results.size());
    }
    results.push_back(tensor(output));
  }
  return results;
}

void Tracer::assign(const Tensor& target, const Tensor& value) {
  const ValueId update = this->value(value);
  capture(target).update = update;
}

Graph trace(const std::function<Tensors(TensorSpan)>& function, TypeSpan inputs, Device device) {
  Graph graph{device};
  Tracer tracer(graph, Tracer::Tags::kKeep);
  Tensors arguments;
  for (const TensorType& type : inputs) {
    graph.inputs.push_back(graph.add_value({type}));
    arguments.push_back(tracer.tensor(graph.inputs.back()));
  }
  const ScopedValue context(op_context(), {.recorder = &tracer});
  for (const Tensor& output : function(arguments)) graph.outputs.push_back(tracer.value(output));
  return graph;
}

}  // namespace tandem
