// A convolution's two gradients both make the output's gradient from the same images, and that of
// the input often reads the input too, for its activation. One kernel reads them once.
#include <algorithm>
#include <map>

#include "graph/fusion/fusion.h"
#include "graph/fusion/pixel_programs.h"
#include "graph/ir/rewriter.h"
#include "ops/cpu/conv/families.h"
#include "ops/defs/gradient_pair.h"

namespace tandem {
namespace {

// A pair holds all its operands at once, so it may add only this share to what one gradient holds.
constexpr int64_t kHeldForEachAdded = 4;

// Equal for the two gradients of a layer, if they make the output's gradient in the same way.
std::optional<std::string> key_of(const Node& node, const Contraction& op) {
  const ConvGeometry geometry(op.conv, op.conv_inputs);
  if (op.conv.get_if<ConvGradInput>() == nullptr && op.conv.get_if<ConvGradWeight>() == nullptr)
    return std::nullopt;
  // One that stores has left the other to read what it stored.
  if (op.prologues[0].stores.size() != 1) return std::nullopt;
  // The phase keeps a transposed convolution's forward pass apart from its weight's gradient.
  return fmt::format("{} {} {} {} {} {}", node.origin.phase, Op(Conv{geometry.options}).text(),
                     geometry.input, geometry.weight, op.algorithm,
                     with_value_numbers(op.prologues[0], node));
}

bool adds_little(const Graph& graph, const Node& of_input, const Node& of_weight) {
  int64_t held = 0;
  int64_t added = 0;
  for (const ValueId input : of_input.inputs) held += graph.type(input).bytes();
  for (const ValueId input : of_weight.inputs) {
    if (std::ranges::count(of_input.inputs, input) == 0) added += graph.type(input).bytes();
  }
  return kHeldForEachAdded * added <= held;
}

// The pair takes the place of the input's gradient. Nothing before that may read the weight's, and
// nothing after it may make what that reads.
bool can_move(const Graph& graph, NodeId of_weight, NodeId place,
              const std::vector<NodeId>& first_reader) {
  const Node& node = graph.nodes[of_weight];
  return first_reader[node.outputs[0]] > place &&
         std::ranges::all_of(node.inputs,
                             [&](ValueId input) { return graph.values[input].producer < place; });
}

void write_pair(Rewriter& out, const Graph& graph, const Node& of_input, const Node& of_weight) {
  GradientPair pair{of_input.op.get<Contraction>(), of_weight.op.get<Contraction>()};
  OperandNumbers operands{of_input.inputs, of_input.outputs};
  for (LoopProgram& prologue : pair.of_weight.prologues) {
    for (Access& load : prologue.loads)
      load.operand = operands.input(of_weight.inputs[load.operand]);
  }
  operands.output(of_weight.outputs[0]);
  const Origin origin = joint_origin(graph, {&of_input, &of_weight});
  const std::vector<ValueId> outputs = out.add(pair, out[operands.inputs], origin).outputs;
  for (size_t i = 0; i < outputs.size(); ++i) out.replace(operands.outputs[i], outputs[i]);
}

}  // namespace

std::map<NodeId, NodeId> find_gradient_pairs(const Graph& graph) {
  const auto end = static_cast<NodeId>(graph.nodes.size());
  std::vector<NodeId> first_reader(graph.values.size(), end);
  for (NodeId id = end; id-- > 0;) {
    for (const ValueId input : graph.nodes[id].inputs) first_reader[input] = id;
  }
  std::map<std::string, NodeId> waiting;
  std::map<NodeId, NodeId> pairs;
  for (NodeId id = 0; id < end; ++id) {
    const auto* op = graph.nodes[id].op.get_if<Contraction>();
    const std::optional<std::string> key =
        op != nullptr ? key_of(graph.nodes[id], *op) : std::nullopt;
    if (!key) continue;
    const auto [other, is_first] = waiting.try_emplace(*key, id);
    if (is_first || graph.nodes[other->second].op.name() == op->name()) continue;
    const auto [of_input, of_weight] =
        op->epilogue ? std::pair(id, other->second) : std::pair(other->second, id);
    waiting.erase(other);
    if (can_sum_weight_gradient(graph.nodes[of_input].op.get<Contraction>()) &&
        adds_little(graph, graph.nodes[of_input], graph.nodes[of_weight]) &&
        can_move(graph, of_weight, of_input, first_reader))
      pairs[of_input] = of_weight;
  }
  return pairs;
}

Graph pair_gradients(const Graph& graph) {
  const std::map<NodeId, NodeId> pairs = find_gradient_pairs(graph);
  std::vector<bool> is_taken(graph.nodes.size());
  for (const auto& [of_input, of_weight] : pairs) is_taken[of_weight] = true;
  Rewriter out(graph);
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    if (const auto pair = pairs.find(id); pair != pairs.end()) {
      write_pair(out, graph, graph.nodes[id], graph.nodes[pair->second]);
    } else if (!is_taken[id]) {
      out.copy(graph.nodes[id]);
    }
  }
  return std::move(out).finish();
}

}  // namespace tandem
