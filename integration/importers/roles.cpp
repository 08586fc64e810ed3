#include "integration/importers/roles.h"

#include <algorithm>

#include "integration/importers/operators/table.h"
#include "integration/importers/torch_script.h"

namespace tandem::imported {
namespace {

struct Uses {
  bool decides_shape = false;
  // As its weight, bias, scale or table.
  bool is_taken_by_layer = false;
  bool is_taken_by_norm = false;
  // As a piece of such a weight.
  bool may_be_joined = false;
  bool is_statistic = false;
  bool is_filter = false;
  int64_t index_limit = 0;

  void limit_indices(int64_t limit) {
    if (limit > 0) index_limit = index_limit > 0 ? std::min(index_limit, limit) : limit;
  }
};

class UseFinder {
 public:
  explicit UseFinder(const Network& network)
      : network_(network),
        stored_(network.names.size()),
        makers_(network.names.size()),
        readers_(network.names.size()),
        uses_(network.names.size()) {
    for (const Weight& weight : network.weights) stored_[weight.value] = weight.array.shape;
    for (const Node& node : network.nodes) {
      for (const ValueNumber input : node.inputs) {
        if (input != kAbsent) ++readers_[input];
      }
      for (const ValueNumber output : node.outputs) {
        if (output != kAbsent) makers_[output] = &node;
      }
      if (node.op == "Constant" && node.attributes.contains("value") &&
          node.attributes.at("value").array)
        stored_[node.outputs[0]] = node.attributes.at("value").array->shape;
      if (node.op == "Constant" && node.attributes.contains("value_int"))
        stored_[node.outputs[0]] = Shape();
    }
  }

  std::vector<Uses> run() && {
    std::for_each(network_.nodes.rbegin(), network_.nodes.rend(),
                  [&](const Node& node) { add(node); });
    return std::move(uses_);
  }

 private:
  // The shape of the stored tensor whose elements the value holds, or null.
  const Shape* stored_source(ValueNumber value) const {
    while (value != kAbsent && !stored_[value] && makers_[value] != nullptr &&
           find_operator(makers_[value]->op)->keeps_values) {
      value = makers_[value]->input(0);
    }
    return value != kAbsent && stored_[value] ? &*stored_[value] : nullptr;
  }

  static bool picks_rows(const Node& gather) {
    const auto axis = gather.attributes.find("axis");
    return axis == gather.attributes.end() || axis->second.integers == Shape{0};
  }

  // An embedding picks rows of a matrix. Any other Gather, such as `mean[0]`, is only indexing.
  bool is_embedding(const Node& gather) const {
    const Shape* table = stored_source(gather.input(0));
    const ValueNumber indices = gather.input(1);
    return picks_rows(gather) && table != nullptr && table->size() == 2 && indices != kAbsent &&
           stored_[indices] != Shape();
  }

  // A linear layer may be written as a product with its weight, and then an Add.
  bool is_bias(const Node& add, size_t input) const {
    const ValueNumber other = add.input(1 - input);
    const Node* product = input < 2 && other != kAbsent ? makers_[other] : nullptr;
    const std::optional<Shape>& bias = stored_[add.inputs[input]];
    return product != nullptr && (product->op == "MatMul" || product->op == "Gemm") &&
           product->input(2) == kAbsent && readers_[other] == 1 &&
           stored_source(product->input(1)) != nullptr && bias && bias->size() == 1 &&
           may_be_one_linear_layer(*product, add, input);
  }

  bool takes_as_weight(const Node& node, size_t input) const {
    if (node.op == "Add") return is_bias(node, input);
    return has_input(find_operator(node.op)->learned, input) &&
           (node.op != "Gather" || is_embedding(node));
  }

  void add(const Node& node) {
    const Operator& op = *find_operator(node.op);
    const bool decides = std::ranges::any_of(
        node.outputs, [&](ValueNumber v) { return v != kAbsent && uses_[v].decides_shape; });
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kAbsent || has_input(op.unread, i)) continue;
      Uses& use = uses_[node.inputs[i]];
      use.decides_shape |= decides || has_input(op.deciding, i);
      use.is_taken_by_layer |= takes_as_weight(node, i);
      use.is_taken_by_norm |= i > 0 && node.op.ends_with("Normalization");
      use.is_statistic |= has_input(op.statistics, i);
      use.is_filter |= i == 1 && node.op.starts_with("Conv");
      use.may_be_joined |= op.takes_joined_weights && has_input(op.learned, i);
      const bool passes_on = node.op == "Concat" || (i == 0 && op.keeps_values);
      if (passes_on && node.outputs[0] != kAbsent && uses_[node.outputs[0]].may_be_joined)
        use.may_be_joined = use.is_taken_by_layer = true;
      if (i == 0 && op.keeps_values && node.outputs[0] != kAbsent) {
        const Uses& later = uses_[node.outputs[0]];
        use.is_taken_by_layer |= later.is_taken_by_layer;
        use.is_taken_by_norm |= later.is_taken_by_norm;
        use.is_statistic |= later.is_statistic;
        // Other slices may pick from larger tables.
        if (node.op != "Slice") use.limit_indices(later.index_limit);
      }
      if (i == 1 && node.op == "Gather" && node.inputs[0] != kAbsent && picks_rows(node)) {
        const std::optional<Shape>& table = stored_[node.inputs[0]];
        if (table && !table->empty()) use.limit_indices(table->front());
      }
    }
  }

  const Network& network_;
  // For each value: its shape if the file stores it, and the node that makes it.
  std::vector<std::optional<Shape>> stored_;
  std::vector<const Node*> makers_;
  std::vector<int> readers_;
  std::vector<Uses> uses_;
};

// PyTorch's exporters keep every parameter among the initializers. The Constant nodes that they
// make are literals, such as the ones and zeros of a norm that has no weights, unless the model was
// frozen into such nodes whole.
void lift_weights_from_constants(Network& network, const std::vector<Uses>& uses) {
  const auto is_candidate = [&](const Node& node) {
    if (node.op != "Constant" || !node.attributes.contains("value")) return false;
    const std::optional<Array>& array = node.attributes.at("value").array;
    const Uses& use = uses[node.outputs[0]];
    return array && is_float(array->type) && array->size() > 0 && !use.decides_shape &&
           (use.is_taken_by_layer || use.is_statistic);
  };
  const auto is_named = [&](const Node& node) {
    return !is_made_up_name(network.names[node.outputs[0]]);
  };
  const bool is_frozen_whole =
      std::ranges::none_of(network.weights,
                           [](const Weight& w) { return is_float(w.array.type); }) &&
      std::ranges::none_of(network.nodes,
                           [&](const Node& n) { return is_candidate(n) && is_named(n); });
  std::erase_if(network.nodes, [&](const Node& node) {
    if (!is_candidate(node)) return false;
    if (!is_named(node) && (!is_frozen_whole || uses[node.outputs[0]].is_taken_by_norm))
      return false;
    network.weights.push_back({node.outputs[0], *node.attributes.at("value").array});
    return true;
  });
}

TensorRole role_of(const Network& network, const Weight& weight, const Uses& use) {
  if (use.decides_shape || weight.array.bytes.empty()) return TensorRole::kLiteral;
  if (weight.stated == TensorRole::kLiteral) return TensorRole::kLiteral;
  if (!is_float(weight.array.type)) {
    const bool is_own = weight.stated || !is_made_up_name(network.names[weight.value]);
    return is_own ? TensorRole::kBuffer : TensorRole::kLiteral;
  }
  if (use.is_statistic) return TensorRole::kStatistic;
  if (weight.stated) return *weight.stated;
  return use.is_taken_by_layer ? TensorRole::kLearned : TensorRole::kUnstated;
}

}  // namespace

void assign_roles(Network& network) {
  const std::vector<Uses> uses = UseFinder(network).run();
  for (Input& input : network.inputs) {
    input.decides_shape = uses[input.value].decides_shape;
    input.index_limit = uses[input.value].index_limit;
  }
  const size_t initializers = network.weights.size();
  lift_weights_from_constants(network, uses);
  for (size_t i = 0; i < network.weights.size(); ++i) {
    Weight& weight = network.weights[i];
    const Uses& use = uses[weight.value];
    weight.role = role_of(network, weight, use);
    weight.must_be_stored = i < initializers && (weight.role == TensorRole::kLearned ||
                                                 weight.role == TensorRole::kFrozen ||
                                                 weight.role == TensorRole::kStatistic);
    weight.decides_shape = use.decides_shape;
    weight.is_taken_by_layer = use.is_taken_by_layer;
    weight.is_filter = use.is_filter && weight.array.shape.size() == 4;
  }
}

}  // namespace tandem::imported
