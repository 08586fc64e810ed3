#include "integration/importers/torch_training.h"

#include <algorithm>
#include <charconv>
#include <set>

#include "integration/importers/operators/table.h"

namespace tandem::imported {
namespace {

bool is_detached(std::string_view value) {
  return value == "detach" || value.starts_with("detach_");
}

void mark(Node& node, std::string_view attribute, int64_t value) {
  node.attributes[std::string(attribute)].integers = {value};
}

void adopt_call(Node& node, const TorchCall& call, int opset) {
  const auto argument = [&](size_t i) {
    return i < call.arguments.size() ? call.arguments[i] : "";
  };
  // The exporter writes training_mode=0 even for a batch norm that trains.
  if (node.op == "BatchNormalization" && opset >= 14 && argument(5) == "True")
    mark(node, "training_mode", 1);
  if (node.op == "Identity" && call.op.starts_with("detach")) mark(node, kDetaches, 1);
  if (node.op != "Gather" || call.op != "embedding") return;
  int64_t row = -1;
  const std::string text = argument(2);
  std::from_chars(text.data(), text.data() + text.size(), row);
  if (row >= 0) mark(node, kPaddingRow, row);
}

// The optimiser removes the node of a `detach`, and leaves its name in the calls that read it.
class DetachRestorer {
 public:
  DetachRestorer(Network& network, std::span<const TorchCall> calls)
      : network_(network), calls_(calls), taken_(network.names.begin(), network.names.end()) {
    for (size_t id = 0; id < calls.size(); ++id) groups_[calls[id].result].push_back(id);
  }

  void run() && {
    for (const auto& [result, group] : groups_) {
      if (result.empty()) continue;
      const std::vector<std::string>& values = calls_[group[0]].values;
      const auto is_removed = [&](const std::string& v) {
        return is_detached(v) && !groups_.contains(v);
      };
      if (std::ranges::none_of(values, is_removed)) continue;
      const std::vector<ValueNumber*> inputs = inputs_from_outside(group);
      const bool detaches_all = std::ranges::all_of(values, is_removed);
      const bool is_in_order = inputs.size() == values.size() && calls_[group[0]].op != "addmm";
      if (!detaches_all && !is_in_order) {
        network_.obstacle =
            "its exporter removed a `detach` before " + network_.describe(network_.nodes[group[0]]);
      }
      for (size_t i = 0; i < inputs.size(); ++i) {
        if (detaches_all || (is_in_order && is_removed(values[i]))) detach(*inputs[i]);
      }
    }
    std::ranges::move(added_, std::back_inserter(network_.nodes));
  }

 private:
  // What the call's nodes read, but for one another's results and for their settings.
  std::vector<ValueNumber*> inputs_from_outside(const std::vector<size_t>& group) {
    std::set<ValueNumber> own{kAbsent};
    std::vector<ValueNumber*> inputs;
    for (const size_t id : group) {
      Node& node = network_.nodes[id];
      for (size_t i = 0; i < node.inputs.size(); ++i) {
        if (!own.contains(node.inputs[i]) && !has_input(find_operator(node.op)->deciding, i))
          inputs.push_back(&node.inputs[i]);
      }
      own.insert(node.outputs.begin(), node.outputs.end());
    }
    return inputs;
  }

  void detach(ValueNumber& input) {
    std::string name = network_.names[input] + ".detached";
    while (!taken_.insert(name).second) name += '\'';
    Node& node = added_.emplace_back(Node{.op = "Identity", .inputs = {input}});
    node.outputs = {input = network_.add_value(name)};
    mark(node, kDetaches, 1);
  }

  Network& network_;
  std::span<const TorchCall> calls_;
  std::set<std::string> taken_;
  // The nodes of each call, by its result.
  std::map<std::string, std::vector<size_t>> groups_;
  std::vector<Node> added_;
};

}  // namespace

void adopt_training_of_calls(Network& network, std::span<const TorchCall> calls) {
  for (size_t id = 0; id < calls.size(); ++id)
    adopt_call(network.nodes[id], calls[id], network.opset);
  DetachRestorer(network, calls).run();
}

}  // namespace tandem::imported
