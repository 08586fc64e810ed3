#include "integration/importers/network.h"

#include <algorithm>
#include <queue>
#include <unordered_set>

#include "integration/importers/operators/table.h"
#include "integration/importers/roles.h"
#include "integration/io/safetensors.h"
#include "runtime/error.h"
#include "runtime/text.h"

namespace tandem::imported {
namespace {

// What defines a value, if no node does.
constexpr int kUndefined = -1;
constexpr int kGiven = -2;

void require_sizes(const Network& network) {
  const auto check = [](const std::string& what, auto&& function) {
    try {
      function();
    } catch (const InputError& error) {
      fail("{}: {}", what, error.what());
    }
  };
  for (const Input& input : network.inputs) {
    Shape shape;
    for (const Dimension& dimension : input.shape.value_or(std::vector<Dimension>()))
      shape.push_back(dimension.size);
    check(fmt::format("input {:?}", network.names[input.value]), [&] { count_elements(shape); });
  }
  for (const Weight& weight : network.weights) {
    check(fmt::format("weight {:?}", network.names[weight.value]), [&] { weight.array.check(); });
  }
  for (const Node& node : network.nodes) {
    for (const auto& entry : node.attributes) {
      if (entry.second.array) check(network.describe(node), [&] { entry.second.array->check(); });
    }
  }
}

std::vector<int> find_definitions(const Network& network) {
  std::vector<int> definitions(network.names.size(), kUndefined);
  const auto define = [&](ValueNumber value, int by) {
    if (value != kAbsent && std::exchange(definitions[value], by) != kUndefined) {
      fail("the value {:?} is defined twice", network.names[value]);
    }
  };
  for (const Input& input : network.inputs) define(input.value, kGiven);
  for (const Weight& weight : network.weights) define(weight.value, kGiven);
  for (int id = 0; id < network.nodes.size(); ++id) {
    for (const ValueNumber output : network.nodes[id].outputs) define(output, id);
  }
  for (const Node& node : network.nodes) {
    for (const ValueNumber input : node.inputs) {
      if (input == kAbsent || definitions[input] != kUndefined) continue;
      fail("{} reads {:?}, which nothing defines", network.describe(node), network.names[input]);
    }
  }
  for (const ValueNumber output : network.outputs) {
    if (definitions[output] == kUndefined)
      fail("nothing defines the output {:?}", network.names[output]);
  }
  return definitions;
}

// Keeps an order that is valid already.
void sort_nodes(Network& network) {
  const std::vector<int> definitions = find_definitions(network);
  const auto maker = [&](ValueNumber value) {
    return value == kAbsent ? kGiven : definitions[value];
  };
  std::vector<Node>& nodes = network.nodes;
  std::vector<std::vector<int>> readers(nodes.size());
  std::vector<int> waits(nodes.size());
  std::priority_queue<int, std::vector<int>, std::greater<>> ready;
  for (int id = 0; id < nodes.size(); ++id) {
    for (const ValueNumber input : nodes[id].inputs) {
      if (maker(input) == kGiven) continue;
      readers[maker(input)].push_back(id);
      ++waits[id];
    }
    if (waits[id] == 0) ready.push(id);
  }
  std::vector<Node> sorted;
  while (!ready.empty()) {
    const int id = ready.top();
    ready.pop();
    sorted.push_back(std::move(nodes[id]));
    for (const int reader : readers[id]) {
      if (--waits[reader] == 0) ready.push(reader);
    }
  }
  if (sorted.size() < nodes.size()) {
    // Going back through waiting nodes comes round to one on the cycle itself.
    auto id = static_cast<int>(std::ranges::max_element(waits) - waits.begin());
    for (std::vector<bool> is_visited(nodes.size()); !is_visited[id];) {
      is_visited[id] = true;
      id = maker(*std::ranges::find_if(
          nodes[id].inputs, [&](ValueNumber v) { return maker(v) >= 0 && waits[maker(v)] > 0; }));
    }
    fail("the graph has a cycle, through {}", network.describe(nodes[id]));
  }
  nodes = std::move(sorted);
}

// An output that nothing reads becomes absent, so that its node need not compute it.
void drop_unused(Network& network) {
  std::vector<bool> is_used(network.names.size());
  for (const ValueNumber output : network.outputs) is_used[output] = true;
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    std::ranges::replace_if(
        node->outputs, [&](ValueNumber v) { return v != kAbsent && !is_used[v]; }, kAbsent);
    if (std::ranges::count(node->outputs, kAbsent) == node->outputs.size()) node->outputs.clear();
    for (const ValueNumber input : node->inputs) {
      if (input != kAbsent && !node->outputs.empty()) is_used[input] = true;
    }
  }
  std::erase_if(network.nodes, [](const Node& node) { return node.outputs.empty(); });
  std::erase_if(network.weights, [&](const Weight& weight) { return !is_used[weight.value]; });
}

std::string name_of(const Network& network, const Node& node) {
  const bool has_output =
      !node.outputs.empty() && node.outputs[0] >= 0 && node.outputs[0] < std::ssize(network.names);
  return node.name.empty() && has_output
             ? fmt::format("the node that makes {:?}", network.names[node.outputs[0]])
             : fmt::format("node {:?}", node.name);
}

}  // namespace

ValueNumber Network::add_value(std::string name) {
  names.push_back(std::move(name));
  return static_cast<ValueNumber>(names.size() - 1);
}

std::string Network::describe(const Node& node) const {
  return fmt::format("{} ({})", name_of(*this, node), one_line(node.op));
}

std::string Network::describe(const Input& input) const {
  std::vector<std::string> sizes;
  for (const auto& [size, symbol] : input.shape.value_or(std::vector<Dimension>{{0, "..."}})) {
    sizes.push_back(size > 0 ? fmt::to_string(size) : symbol.empty() ? "?" : one_line(symbol));
  }
  return fmt::format("{:?} {}[{}]", names[input.value], stored_name(input.type),
                     fmt::join(sizes, ","));
}

std::vector<Weight*> Network::weights_by_value() {
  std::vector<Weight*> found(names.size());
  for (Weight& weight : weights) found[weight.value] = &weight;
  return found;
}

void Network::release_learned_values() {
  const auto copy_out = [](Array& array) {
    array = Array::owning(array.type, array.shape, std::string(array.bytes));
  };
  for (Weight& weight : weights) {
    if (weight.is_on_device()) weight.array.bytes = {};
    copy_out(weight.array);
  }
  for (Node& node : nodes) {
    for (auto& [name, attribute] : node.attributes) {
      if (attribute.array) copy_out(*attribute.array);
    }
  }
}

void require_numbers(const Network& network) {
  const auto require = [&](ValueNumber value, ValueNumber least) {
    if (value < least || value >= std::ssize(network.names))
      fail("there is no value number {}", value);
  };
  for (const Input& input : network.inputs) require(input.value, 0);
  for (const Weight& weight : network.weights) require(weight.value, 0);
  for (const ValueNumber output : network.outputs) require(output, 0);
  for (const Node& node : network.nodes) {
    for (const ValueNumber value : node.inputs) require(value, kAbsent);
    for (const ValueNumber value : node.outputs) require(value, kAbsent);
  }
  std::unordered_set<std::string_view> seen;
  for (const std::string& name : network.names) {
    if (!seen.insert(name).second) fail("two values are named {:?}", name);
  }
}

void require_supported(const Network& network) {
  struct Missing {
    const Node* first;
    int64_t count = 0;
  };
  std::map<std::string_view, Missing> missing;
  for (const Node& node : network.nodes) {
    if (find_operator(node.op) == nullptr)
      ++missing.try_emplace(node.op, &node).first->second.count;
  }
  std::string lines;
  for (const auto& [op, use] : missing) {
    lines += fmt::format("\n  {}: {}{}", one_line(std::string(op)), name_of(network, *use.first),
                         use.count > 1 ? fmt::format(" and {} more", use.count - 1) : "");
    if (!obstacle_to(op).empty()) lines += fmt::format(": {}", obstacle_to(op));
  }
  if (!missing.empty()) fail("these operators are not supported:{}", lines);
  if (network.opset < kLowestOpset || network.opset > kHighestOpset) {
    fail("its opset is {}, and Tandem reads {} to {}: convert it with onnx.version_converter",
         network.opset, kLowestOpset, kHighestOpset);
  }
}

void complete(Network& network) {
  if (network.nodes.size() > kMostNodes) fail("it has more than {} nodes", kMostNodes);
  if (network.outputs.empty()) fail("its graph has no outputs");
  require_numbers(network);
  require_supported(network);
  require_sizes(network);
  sort_nodes(network);
  drop_unused(network);
  assign_roles(network);
}

}  // namespace tandem::imported
