#include "graph/ir/graph.h"

namespace tandem {

void verify(const Graph& graph) {
  std::vector<bool> defined(graph.values.size());
  const auto exists = [&](ValueId value) { return value >= 0 && value < defined.size(); };
  const auto define = [&](ValueId value, NodeId producer) {
    if (!exists(value) || defined[value] || graph.values[value].producer != producer) {
      fail<Error>("%{} is not defined exactly once, where it says that it is", value);
    }
    defined[value] = true;
  };
  const auto use = [&](ValueId value, std::string_view user) {
    if (!exists(value) || !defined[value])
      fail<Error>("{} uses %{} before it is defined", user, value);
  };

  for (const ValueId input : graph.inputs) define(input, kNone);
  for (const Capture& capture : graph.captures) define(capture.value, kNone);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    for (const ValueId input : node.inputs) use(input, node.op.name());
    for (const ValueId output : node.outputs) define(output, id);
    const Types inferred = node.op.infer(graph.types(node.inputs));
    if (inferred != graph.types(node.outputs)) {
      fail<Error>("{} gives {}, but its outputs are {}", node.op.name(), fmt::join(inferred, ", "),
                  fmt::join(graph.types(node.outputs), ", "));
    }
  }
  for (const ValueId result : graph.results()) use(result, "the result");
  for (const auto& [tensor, value, update] : graph.captures) {
    if (graph.type(value) != tensor.type() ||
        (update != kNone && graph.type(update) != tensor.type())) {
      fail<Error>("the capture %{} or its update is not {}", value, tensor.type());
    }
  }
}

}  // namespace tandem
