#include "integration/importers/torch_script.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

namespace tandem::imported {
namespace {

bool is_result_name(std::string_view name) {
  return name.starts_with('/') && name.find("_output_") != std::string_view::npos;
}

// Such as "/encoder/fc/" for the node "/encoder/fc/MatMul". Empty for a name of another kind.
std::string_view scope_of(const Node& node) {
  const std::string_view name = node.name;
  return name.starts_with('/') ? name.substr(0, name.rfind('/') + 1) : "";
}

bool is_transposition(const Array& a, const Array& b) {
  const int64_t rows = a.shape[0];
  const int64_t columns = a.shape[1];
  for (int64_t i = 0; i < a.size(); ++i) {
    if (a.at(i) != b.at(i % columns * rows + i / columns)) return false;
  }
  return true;
}

bool is_whole_matrix(const Array& array) {
  return is_float(array.type) && array.shape.size() == 2 && array.shape[0] > 0 &&
         array.size() > 0 && array.size() / array.shape[0] == array.shape[1] &&
         array.size() % array.shape[0] == 0;
}

void doubt(const Network& network, Weight& weight, const Weight& other) {
  weight.stated = TensorRole::kUnstated;
  weight.doubt = fmt::format("may be one tensor with {:?}, which constant folding has parted",
                             network.names[other.value]);
}

}  // namespace

bool is_made_up_name(std::string_view name) {
  const auto is_number = [](std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789") == std::string_view::npos;
  };
  return is_result_name(name) || name.starts_with("onnx::") || is_number(name) ||
         (name.starts_with("val_") && is_number(name.substr(4)));
}

// The exporter puts a linear layer's bias first, and `y + offset` has it second.
bool may_be_one_linear_layer(const Node& product, const Node& add, size_t bias_input) {
  if (scope_of(product).empty() || scope_of(add).empty()) return true;
  return scope_of(product) == scope_of(add) && bias_input == 0;
}

void part_named_copies(Network& network,
                       const std::function<bool(const std::string&, const Array&)>& picks) {
  const std::vector<Weight*> weights = network.weights_by_value();
  std::vector<int> readers(weights.size());
  for (const Node& node : network.nodes) {
    for (const ValueNumber input : node.inputs) {
      if (input != kAbsent) ++readers[input];
    }
  }
  std::vector<Weight> copies;
  std::erase_if(network.nodes, [&](const Node& node) {
    if (node.op != "Identity" || node.input(0) == kAbsent || weights[node.inputs[0]] == nullptr ||
        node.outputs.size() != 1 || node.outputs[0] == kAbsent) {
      return false;
    }
    const bool only_renames = readers[node.inputs[0]] == 1 && !node.name.starts_with("Identity_");
    if (only_renames || is_result_name(network.names[node.outputs[0]])) return false;
    if (picks && !picks(network.names[node.outputs[0]], weights[node.inputs[0]]->array))
      return false;
    copies.push_back({node.outputs[0], weights[node.inputs[0]]->array});
    return true;
  });
  std::ranges::move(copies, std::back_inserter(network.weights));
}

void doubt_folded_copies(Network& network) {
  // A transposition keeps the first and the last element.
  std::map<std::tuple<Shape, Number, Number>, std::vector<Weight*>> alike;
  const auto key_of = [](const Array& array, Shape shape) {
    return std::tuple(std::move(shape), array.at(0), array.at(array.size() - 1));
  };
  for (Weight& weight : network.weights) {
    if (is_whole_matrix(weight.array))
      alike[key_of(weight.array, weight.array.shape)].push_back(&weight);
  }
  for (Weight& folded : network.weights) {
    const Array& array = folded.array;
    if (!network.names[folded.value].starts_with("onnx::MatMul_") || !is_whole_matrix(array))
      continue;
    const auto doubt_first = [&](const Shape& shape, auto&& is_same) {
      for (Weight* other : alike[key_of(array, shape)]) {
        if (other == &folded || !is_same(*other)) continue;
        doubt(network, folded, *other);
        return doubt(network, *other, folded);
      }
    };
    doubt_first({array.shape[1], array.shape[0]},
                [&](const Weight& other) { return is_transposition(array, other.array); });
    doubt_first(array.shape, [&](const Weight& other) { return array.bytes == other.array.bytes; });
  }
}

}  // namespace tandem::imported
