#include <bit>
#include <optional>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "ops/defs/convert.h"
#include "ops/defs/elemwise.h"
#include "ops/defs/shape.h"

namespace tandem {
namespace {

template <class T>
const T* made_by(const Graph& graph, ValueId value) {
  const Node* producer = graph.producer(value);
  return producer != nullptr ? producer->op.get_if<T>() : nullptr;
}

// The value of every element, if they are all the same and known.
std::optional<Number> uniform_value(const Graph& graph, ValueId value) {
  const Full* full = made_by<Full>(graph, graph.root(value));
  if (full == nullptr) return std::nullopt;
  return full->value.to(full->type.dtype()).to(scalar_type(full->type.dtype()));
}

// The result of a one-output map whose inputs are all uniform.
std::optional<Number> uniform_result(const Graph& graph, const Op& op,
                                     const std::vector<ValueId>& inputs, const TensorType& type) {
  if (op.traits().kind != OpKind::kMap || inputs.empty()) return {};
  ScalarBuilder builder;
  Scalars arguments;
  for (const ValueId input : inputs) {
    const std::optional<Number> value = uniform_value(graph, input);
    if (!value) return std::nullopt;
    arguments.push_back(builder.constant(*value));
  }
  const Scalar result = op.compute(builder, arguments, {&type, 1})[0];
  std::vector<Number> values;
  for (const Instruction& instruction : builder.body())
    values.push_back(evaluate(instruction, values));
  return values[result.id];
}

// A map converts its inputs by itself, so it can skip a conversion that loses nothing, as long as
// it still gives the same types.
void skip_conversions(const Graph& graph, const Op& op, std::vector<ValueId>& inputs,
                      const Types& results) {
  // Other maps have rules about their operands' shapes.
  if (op.get_if<Elemwise>() == nullptr && op.get_if<Convert>() == nullptr) return;
  for (ValueId& input : inputs) {
    if (made_by<Convert>(graph, input) == nullptr) continue;
    const ValueId converted = input;
    const ValueId source = graph.producer(input)->inputs[0];
    const TensorType& from = graph.type(source);
    const TensorType& to = graph.type(converted);
    const bool is_exact = to.dtype() == from.dtype() || to.dtype() == scalar_type(from.dtype());
    const bool transposes = from.shape() == to.shape() && from.layout() != to.layout();
    if (!is_exact || (transposes && op.get_if<Convert>() == nullptr)) continue;
    input = source;
    if (op.infer(graph.types(inputs)) != results) input = converted;
  }
}

bool returns_first_input(const Graph& graph, const Op& op, const std::vector<ValueId>& inputs) {
  if (op.get_if<Convert>() != nullptr || op.get_if<Reshape>() != nullptr) return true;
  const auto* elemwise = op.get_if<Elemwise>();
  if (elemwise == nullptr || !elemwise->rule->right_identity) return false;
  const std::optional<Number> right = uniform_value(graph, inputs[1]);
  return right && *right == Number(*elemwise->rule->right_identity).to(right->dtype());
}

}  // namespace

Graph simplify(const Graph& graph) {
  Rewriter out(graph);
  const Graph& built = out.graph();
  for (const Node& node : graph.nodes) {
    std::vector<ValueId> inputs = out[node.inputs];
    const Types results = graph.types(node.outputs);
    if (node.op.get_if<Reshape>() != nullptr) inputs[0] = built.root(inputs[0]);
    skip_conversions(built, node.op, inputs, results);

    if (results.size() != 1 || inputs.empty()) {
      out.emit(node, node.op, inputs);
    } else if (built.type(inputs[0]) == results[0] && returns_first_input(built, node.op, inputs)) {
      out.replace(node.outputs[0], inputs[0]);
    } else {
      const std::optional<Number> value = uniform_result(built, node.op, inputs, results[0]);
      if (value) inputs.clear();
      out.emit(node, value ? Op(Full{results[0], *value}) : node.op, inputs);
    }
  }
  return std::move(out).finish();
}

}  // namespace tandem
