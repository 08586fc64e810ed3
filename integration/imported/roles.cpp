#include "integration/imported/roles.h"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "integration/imported/operators/table.h"
#include "runtime/error.h"

namespace tandem::imported {
namespace {

// Masks add such numbers, and learning makes none.
constexpr float kHuge = 1e4F;

struct Uses {
  bool decides_shape = false;
  bool is_learned = false;
  bool is_statistic = false;
  int64_t index_limit = 0;

  void limit_indices(int64_t limit) {
    if (limit > 0) index_limit = index_limit > 0 ? std::min(index_limit, limit) : limit;
  }
};

int64_t table_size(const Node& gather, const Weight* table) {
  const auto axis = gather.attributes.find("axis");
  const bool is_first_axis = axis == gather.attributes.end() || axis->second.integers == Shape{0};
  return table != nullptr && is_first_axis && !table->array.shape.empty() ? table->array.shape[0]
                                                                          : 0;
}

std::vector<Weight*> weights_by_value(Network& network) {
  std::vector<Weight*> weights(network.names.size());
  for (Weight& weight : network.weights) weights[weight.value] = &weight;
  return weights;
}

std::vector<Uses> find_uses(Network& network) {
  const std::vector<Weight*> weights = weights_by_value(network);
  std::vector<Uses> uses(network.names.size());
  for (auto node = network.nodes.rbegin(); node != network.nodes.rend(); ++node) {
    const Operator& op = *find_operator(node->op);
    const bool decides = std::ranges::any_of(
        node->outputs, [&](ValueNumber v) { return v != kAbsent && uses[v].decides_shape; });
    for (size_t i = 0; i < node->inputs.size(); ++i) {
      if (node->inputs[i] == kAbsent || has_input(op.unread, i)) continue;
      Uses& use = uses[node->inputs[i]];
      use.decides_shape |= decides || has_input(op.deciding, i);
      use.is_learned |= has_input(op.learned, i);
      use.is_statistic |= has_input(op.statistics, i);
      if (i == 0 && op.keeps_values && node->outputs[0] != kAbsent) {
        use.is_learned |= uses[node->outputs[0]].is_learned;
        // Other slices may pick from larger tables.
        if (node->op != "Slice") use.limit_indices(uses[node->outputs[0]].index_limit);
      }
      if (i == 1 && node->op == "Gather" && node->inputs[0] != kAbsent) {
        use.limit_indices(table_size(*node, weights[node->inputs[0]]));
      }
      if (Weight* weight = weights[node->inputs[i]];
          weight != nullptr && i == 1 && node->op == "Conv") {
        weight->is_filter = weight->array.shape.size() == 4;
      }
    }
  }
  return uses;
}

int64_t long_axes(const Array& array) {
  return std::ranges::count_if(array.shape, [](int64_t size) { return size > 1; });
}

// For a weight that is not the operand of a layer: a class token is learned, and a mask is not.
bool looks_learned(const Array& array) {
  const std::vector<float> values = array.floats();
  const auto is_huge = [](float value) { return !(std::abs(value) < kHuge); };
  const auto is_flag = [](float value) { return value == 0 || value == 1; };
  return long_axes(array) > 0 && std::ranges::none_of(values, is_huge) &&
         (long_axes(array) == 1 || !std::ranges::all_of(values, is_flag));
}

bool is_float_vector(const Weight* weight) {
  return weight != nullptr && is_float(weight->array.type) && !weight->array.shape.empty() &&
         long_axes(weight->array) <= 1;
}

bool is_uniform(const Array& array) {
  const size_t size = size_of(array.type);
  return array.bytes.size() >= size &&
         array.bytes.substr(size) == array.bytes.substr(0, array.bytes.size() - size);
}

}  // namespace

// Weights that are tied on purpose are matrices. PyTorch's older exporter keeps a merged weight's
// name on an Identity node, and the newer one keeps nothing.
void untie_merged_weights(Network& network) {
  const std::vector<Weight*> weights = weights_by_value(network);
  const auto weight_of = [&](ValueNumber value) {
    return value == kAbsent ? nullptr : weights[value];
  };
  std::unordered_set<std::string> taken(network.names.begin(), network.names.end());
  std::vector<int> readers(weights.size());
  std::vector<Weight> copies;
  std::erase_if(network.nodes, [&](const Node& node) {
    if (node.op != "Identity" || !is_float_vector(weight_of(node.input(0))) ||
        node.outputs.size() != 1)
      return false;
    copies.push_back({node.outputs[0], weight_of(node.inputs[0])->array});
    return true;
  });
  for (Node& node : network.nodes) {
    for (ValueNumber& input : node.inputs) {
      const Weight* weight = weight_of(input);
      if (!is_float_vector(weight) || readers[input]++ == 0 || !is_uniform(weight->array)) continue;
      std::string name = fmt::format("{}#{}", network.names[input], readers[input]);
      while (!taken.insert(name).second) name += '#';
      input = network.add_value(name);
      copies.push_back({input, weight->array});
    }
  }
  std::ranges::move(copies, std::back_inserter(network.weights));
}

void assign_roles(Network& network) {
  const std::vector<Uses> uses = find_uses(network);
  for (Input& input : network.inputs) {
    input.decides_shape = uses[input.value].decides_shape;
    input.index_limit = uses[input.value].index_limit;
  }
  for (Weight& weight : network.weights) {
    const Uses& use = uses[weight.value];
    if (!is_float(weight.array.type) || use.decides_shape || weight.array.bytes.empty()) continue;
    if (use.is_statistic) {
      weight.role = Weight::Role::kStatistic;
    } else if (use.is_learned || looks_learned(weight.array)) {
      weight.role = Weight::Role::kParameter;
    }
  }
}

}  // namespace tandem::imported
