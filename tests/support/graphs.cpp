#include "tests/support/graphs.h"

#include "graph/compile/pipeline.h"
#include "graph/ir/tracer.h"
#include "ops/core/updates.h"

namespace tandem {

Graph traced(const Function& function, const Tensors& inputs) {
  return trace(function, types_of(inputs), inputs.at(0).device());
}

Graph optimized(const Function& function, const Tensors& inputs, int level) {
  IrDump no_dump;
  Graph graph = traced(function, inputs);
  for (const Part part : {Part::kRewrite, Part::kOrder, Part::kSaveMemory})
    graph = run_part(part, std::move(graph), {.level = level}, no_dump);
  return graph;
}

Tensors interpret(const Graph& graph, const Tensors& inputs) {
  verify(graph);
  const NoGrad no_grad;
  Tensors values(graph.values.size());
  const auto gather = [&](const std::vector<ValueId>& ids) {
    Tensors tensors;
    for (const ValueId id : ids) tensors.push_back(values[id]);
    return tensors;
  };
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs.at(i)] = inputs[i];
  for (const Capture& capture : graph.captures) values[capture.value] = capture.tensor.detach();
  for (const Node& node : graph.nodes) {
    const Tensors results = apply_op(node.op, gather(node.inputs), graph.device);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  return gather(graph.results());
}

ResidualStack::ResidualStack(int blocks, int64_t channels, Device device)
    : rate_(full({}, 0.05F, device)) {
  for (int layer = 0; layer < 2 * blocks; ++layer) {
    parameters_.push_back(random_normal(nhwc({channels, channels, 3, 3}), layer, 0.1F, device));
    parameters_.push_back(random_uniform(f32({channels}), layer, 0.5F, 1, device));
    parameters_.push_back(random_normal(f32({channels}), layer, 0.1F, device));
    statistics_.push_back(full(f32({channels}), 0, device));
    statistics_.push_back(full(f32({channels}), 1, device));
  }
  for (Tensor& parameter : parameters_) {
    parameter.require_grad();
    velocities_.push_back(full(parameter.type(), 0, device));
  }
}

Tensors ResidualStack::step(TensorSpan inputs) {
  const auto layer = [&](const Tensor& x, size_t i) {
    const Tensor y = conv2d(x, parameters_[3 * i], {}, {.padding = {1, 1, 1, 1}});
    const BatchNormResult norm =
        batch_norm_training(y, parameters_[3 * i + 1], parameters_[3 * i + 2]);
    update_running_statistics(statistics_[2 * i], statistics_[2 * i + 1], norm, 0.1F);
    return norm.output;
  };
  Tensor x = inputs[0];
  for (size_t i = 0; 3 * i < parameters_.size(); i += 2)
    x = relu(layer(relu(layer(x, i)), i + 1) + x);
  const Tensor pooled = mean(x, {2, 3});
  const Tensor loss = mean(pooled * pooled);
  const Tensors gradients = grad(loss, parameters_);
  for (size_t i = 0; i < parameters_.size(); ++i) {
    sgd_update(parameters_[i], velocities_[i], gradients[i], rate_, 0.9F, 1e-4F);
  }
  return {loss};
}

Tensors ResidualStack::state() const {
  Tensors all;
  for (const Tensors* group : {&parameters_, &velocities_, &statistics_}) {
    for (const Tensor& tensor : *group) all.push_back(tensor.detach());
  }
  return all;
}

}  // namespace tandem
