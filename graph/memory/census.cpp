#include "graph/memory/census.h"

#include "ops/core/tensor_impl.h"
#include "ops/defs/swap.h"

namespace tandem {

TensorLabel label_of(const Graph& graph, ValueId value) {
  value = graph.root(value);
  const ValueTag& tag = graph.values[value].tag;
  if (tag.call >= 0) return result_label(tag.origin, tag.op, tag.output);
  const Node& node = *graph.producer(value);
  if (node.op.get_if<Swap>() != nullptr)
    return {node.origin.layer + ":swapped", Role::kSavedActivations};
  const auto number = std::ranges::find(node.outputs, value) - node.outputs.begin();
  return result_label(node.origin, node.op.name(), static_cast<int>(number));
}

std::vector<TensorLife> arena_lives(const Graph& graph, const MemoryPlan& plan) {
  // For each node, the last kernel up to it.
  std::vector<int64_t> kernel_at;
  kernel_at.reserve(graph.nodes.size());
  int64_t kernel = -1;
  for (const Node& node : graph.nodes) kernel_at.push_back(node.is_view() ? kernel : ++kernel);

  std::vector<TensorLife> lives;
  for (const Tenant& tenant : plan.tenants) {
    const Node& maker = graph.nodes[tenant.first];
    TensorLabel label = tenant.value == kNone ? workspace_label(maker.origin, maker.op.name())
                                              : label_of(graph, tenant.value);
    if (tenant.is_saved) label.role = Role::kSavedActivations;
    lives.push_back({{std::move(label), round_up(tenant.bytes, kAlignment)},
                     kernel_at[tenant.first],
                     kernel_at[tenant.last]});
  }
  return lives;
}

std::vector<LiveTensor> tensors_at_peak(const Graph& graph, const MemoryPlan& plan) {
  std::vector<LiveTensor> tensors = find_peak(arena_lives(graph, plan)).tensors;
  const auto add = [&](TensorLabel label, ValueId value) {
    tensors.push_back({std::move(label), round_up(graph.type(value).bytes(), kAlignment)});
  };
  for (size_t i = 0; i < graph.inputs.size(); ++i) {
    add({fmt::format("input {}", i), Role::kInputs}, graph.inputs[i]);
  }
  for (const Capture& capture : graph.captures)
    add(buffer_of(capture.tensor)->label(), capture.value);
  for (const ValueId output : graph.results()) {
    if (plan.places[output].area == Place::Area::kOutput) add(label_of(graph, output), output);
  }
  return tensors;
}

}  // namespace tandem
