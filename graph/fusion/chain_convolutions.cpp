// A depthwise convolution does little arithmetic for its bytes, and the images on both sides of it
// are a model's widest. So it is chained with the convolutions that make and take them.
#include <algorithm>
#include <map>

#include "graph/fusion/fusion.h"
#include "graph/fusion/pixel_programs.h"
#include "graph/fusion/readers.h"
#include "graph/ir/rewriter.h"
#include "ops/cpu/conv/chain.h"

namespace tandem {
namespace {

using Nodes = std::vector<const Node*>;

bool is_link(const Node* node, std::string_view algorithm) {
  const auto* op = node != nullptr ? node->op.get_if<Contraction>() : nullptr;
  return op != nullptr && op->algorithm == algorithm && Chain::can_link(*op);
}

// Whether the reader's prologue takes the value as the image that it is.
bool takes_as_source(const Node& reader, const Node& maker) {
  const auto& op = reader.op.get<Contraction>();
  const auto& before = maker.op.get<Contraction>();
  const auto input = std::ranges::find(reader.inputs, maker.outputs[0]) - reader.inputs.begin();
  const std::vector<Access>& loads = op.prologues[0].loads;
  const auto is_as_stored = [&](const Access& load) {
    return load.operand != input || load.strides == before.epilogue->stores[0].access.strides;
  };
  return op.conv_inputs[0].shape() == before.conv.infer(before.conv_inputs)[0].shape() &&
         std::ranges::count(loads, input, &Access::operand) > 0 &&
         std::ranges::all_of(loads, is_as_stored);
}

Chain chain_of(const Nodes& nodes, OperandNumbers& operands) {
  Chain chain;
  ValueId previous = kNone;
  for (const Node* node : nodes) {
    Chain::Link& link = chain.links.emplace_back(node->op.get<Contraction>());
    for (const ValueId input : node->inputs)
      link.inputs.push_back(input == previous ? Chain::kPrevious : operands.input(input));
    previous = node->outputs[0];
  }
  return chain;
}

// By their last nodes.
std::map<const Node*, Nodes> find_chains(const Graph& graph) {
  const Readers readers(graph);
  std::map<const Node*, Nodes> chains;
  const auto keep_if_it_suits = [&](const Nodes& nodes) {
    OperandNumbers unused;
    if (nodes.size() < 2 || !conv::suits_bands(chain_of(nodes, unused), cpu_threads()))
      return false;
    chains.emplace(nodes.back(), nodes);
    return true;
  };
  for (const Node& node : graph.nodes) {
    if (!is_link(&node, "depthwise")) continue;
    Nodes nodes{&node};
    const Node* after = readers.only(node.outputs[0]);
    if (is_link(after, "direct") && takes_as_source(*after, node) && !chains.contains(after))
      nodes.push_back(after);
    Nodes longer = nodes;
    for (const ValueId input : node.inputs) {
      const Node* before = graph.producer(input);
      if (is_link(before, "direct") && readers.only(input) == &node &&
          takes_as_source(node, *before) && !chains.contains(before)) {
        longer.insert(longer.begin(), before);
        break;
      }
    }
    if (!keep_if_it_suits(longer)) keep_if_it_suits(nodes);
  }
  return chains;
}

}  // namespace

Graph chain_convolutions(const Graph& graph) {
  const std::map<const Node*, Nodes> chains = find_chains(graph);
  std::vector<bool> is_linked(graph.nodes.size());
  for (const auto& [last, nodes] : chains) {
    for (const Node* node : nodes) is_linked[node - graph.nodes.data()] = true;
  }
  Rewriter out(graph);
  for (const Node& node : graph.nodes) {
    if (const auto found = chains.find(&node); found != chains.end()) {
      OperandNumbers operands;
      const Chain chain = chain_of(found->second, operands);
      const Origin origin = joint_origin(graph, found->second);
      out.replace(node.outputs[0], out.add(chain, out[operands.inputs], origin).outputs[0]);
    } else if (!is_linked[&node - graph.nodes.data()]) {
      out.copy(node);
    }
  }
  return std::move(out).finish();
}

}  // namespace tandem
