#include "integration/importers/first_version.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "integration/importers/torch_script.h"

namespace tandem::imported {
namespace {

// The newer exporter's optimiser merges equal tensors, and the file has lost what could part them.
bool is_from_newer_exporter(const Network& network) {
  return std::ranges::any_of(network.nodes,
                             [](const Node& node) { return node.name.starts_with("node_"); });
}

// Copies that have since been trained apart stay apart.
void join_copies(Network& network) {
  std::map<std::string_view, Weight*> by_name;
  for (Weight& weight : network.weights) by_name[network.names[weight.value]] = &weight;
  std::map<ValueNumber, ValueNumber> originals;
  for (const auto& [name, copy] : by_name) {
    const auto original = by_name.find(name.substr(0, name.rfind('#')));
    if (original == by_name.end() || original->second == copy ||
        original->second->array.bytes != copy->array.bytes) {
      continue;
    }
    originals[copy->value] = original->second->value;
    if (!is_from_newer_exporter(network)) continue;
    original->second->stated = TensorRole::kUnstated;
    original->second->doubt = "may stand for several tensors that the exporter merged";
  }
  for (Node& node : network.nodes) {
    for (ValueNumber& input : node.inputs) {
      if (originals.contains(input)) input = originals.at(input);
    }
  }
}

// A built-in model names its values by their numbers, and the newer exporter its nodes by their
// calls.
bool was_training(const Network& network, const Node& node) {
  if (node.name.find("batch_norm_legit_functional") != std::string::npos) return true;
  return !node.outputs.empty() && node.outputs[0] != kAbsent &&
         network.names[node.outputs[0]].starts_with('%');
}

}  // namespace

void upgrade_first_version(Network& network) {
  require_numbers(network);
  join_copies(network);
  if (!is_from_newer_exporter(network)) part_named_copies(network);
  doubt_folded_copies(network);
  for (Node& node : network.nodes) {
    if (node.op == "BatchNormalization" && was_training(network, node))
      node.attributes["training_mode"].integers = {1};
  }
}

void train_every_batch_norm(Network& network) {
  for (Node& node : network.nodes) {
    if (node.op != "BatchNormalization") continue;
    node.attributes["training_mode"].integers = {1};
    if (network.opset < 14) node.outputs.resize(5, kAbsent);
  }
}

void part_copies_as_stored(Network& network, const IsStored& is_stored) {
  part_named_copies(network, [&](const std::string& name, const Array& array) {
    return is_stored(name) ||
           std::ranges::count_if(array.shape, [](int64_t size) { return size > 1; }) <= 1;
  });
  const std::vector<Weight*> weights = network.weights_by_value();
  std::vector<int> readers(weights.size());
  std::vector<Weight> copies;
  for (Node& node : network.nodes) {
    for (ValueNumber& input : node.inputs) {
      if (input == kAbsent || weights[input] == nullptr || ++readers[input] == 1) continue;
      const std::string name = fmt::format("{}#{}", network.names[input], readers[input]);
      if (!is_stored(name)) continue;
      copies.push_back(*weights[input]);
      input = copies.back().value = network.add_value(name);
    }
  }
  std::ranges::move(copies, std::back_inserter(network.weights));
}

}  // namespace tandem::imported
