#include "integration/importers/stochastic_depth.h"

#include <algorithm>
#include <set>

#include "integration/importers/operators/table.h"
#include "integration/importers/torch_script.h"

namespace tandem::imported {
namespace {

class MaskFinder {
 public:
  explicit MaskFinder(const Network& network)
      : network_(network),
        makers_(network.names.size()),
        readers_(network.names.size()),
        is_literal_(network.names.size()) {
    for (const Weight& weight : network.weights)
      is_literal_[weight.value] = weight.stated ? weight.stated == TensorRole::kLiteral
                                                : is_made_up_name(network.names[weight.value]);
    for (const Node& node : network.nodes) {
      const Operator& op = *find_operator(node.op);
      bool is_literal = !op.is_random;
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (node.inputs[i] == kAbsent || has_input(op.unread, i)) continue;
        is_literal = is_literal && is_literal_[node.inputs[i]];
        readers_[node.inputs[i]].push_back(&node);
      }
      for (const ValueNumber output : node.outputs) {
        if (output == kAbsent) continue;
        makers_[output] = &node;
        is_literal_[output] = is_literal;
      }
    }
  }

  // The fixed chance of a 1, if the node makes a mask that only multiplies. Otherwise absent.
  ValueNumber chance_of(const Node& node) const {
    const ValueNumber chance = chance_in_pattern(node);
    return chance != kAbsent && is_literal_[chance] && only_multiplies(node, kDeepest) ? chance
                                                                                       : kAbsent;
  }

 private:
  static constexpr int kDeepest = 6;

  // Past any casts.
  const Node* maker(ValueNumber value) const {
    const Node* node = value != kAbsent ? makers_[value] : nullptr;
    for (int depth = 0; depth < kDeepest && node != nullptr && node->op.starts_with("Cast") &&
                        node->input(0) != kAbsent;
         ++depth)
      node = makers_[node->inputs[0]];
    return node;
  }

  bool is_unit_noise(ValueNumber value) const {
    const Node* node = maker(value);
    if (node == nullptr || !node->op.starts_with("RandomUniform")) return false;
    const Surroundings none;
    const Call call(*node, network_.opset, {}, /*is_folded=*/false, none);
    return call.number("low", 0) == 0 && call.number("high", 1) == 1;
  }

  // Bernoulli(p), noise < p, and floor(noise + p).
  ValueNumber chance_in_pattern(const Node& node) const {
    if (node.op == "Bernoulli") return node.input(0);
    if (node.op == "Less" && is_unit_noise(node.input(0))) return node.input(1);
    const Node* sum = node.op == "Floor" ? maker(node.input(0)) : nullptr;
    if (sum == nullptr || sum->op != "Add") return kAbsent;
    return is_unit_noise(sum->input(0))   ? sum->input(1)
           : is_unit_noise(sum->input(1)) ? sum->input(0)
                                          : kAbsent;
  }

  bool only_multiplies(const Node& node, int depth) const {
    if (depth == 0 || node.outputs.size() != 1 || node.outputs[0] == kAbsent) return false;
    const std::vector<const Node*>& readers = readers_[node.outputs[0]];
    return !readers.empty() && std::ranges::all_of(readers, [&](const Node* reader) {
      if (reader->op == "Mul") return true;
      const bool passes_on =
          reader->op.starts_with("Cast") || reader->op == "Identity" || reader->op == "Div";
      return passes_on && reader->input(0) == node.outputs[0] &&
             only_multiplies(*reader, depth - 1);
    });
  }

  const Network& network_;
  // For each value.
  std::vector<const Node*> makers_;
  std::vector<std::vector<const Node*>> readers_;
  // No input's values, no parameter and no random number go into it.
  std::vector<bool> is_literal_;
};

}  // namespace

void switch_off_stochastic_depth(Network& network) {
  if (std::ranges::none_of(network.nodes,
                           [](const Node& node) { return find_operator(node.op)->is_random; }))
    return;
  const MaskFinder finder(network);
  std::vector<std::pair<Node*, ValueNumber>> masks;
  for (Node& node : network.nodes) {
    if (const ValueNumber chance = finder.chance_of(node); chance != kAbsent)
      masks.emplace_back(&node, chance);
  }
  std::set<std::string> taken(network.names.begin(), network.names.end());
  std::vector<Node> switches;
  for (const auto& [node, chance] : masks) {
    std::string name = network.names[node->outputs[0]] + ".drawn";
    while (!taken.insert(name).second) name += '\'';
    const ValueNumber drawn = network.add_value(name);
    switches.push_back({.op = std::string(kInTraining),
                        .name = node->name,
                        .inputs = {drawn, chance},
                        .outputs = {std::exchange(node->outputs[0], drawn)},
                        .module = node->module});
  }
  std::ranges::move(switches, std::back_inserter(network.nodes));
}

}  // namespace tandem::imported
