#include "integration/importers/spelled_attention.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "integration/importers/operators/table.h"
#include "ops/defs/attention.h"

namespace tandem::imported {
namespace {

class AttentionFinder {
 public:
  explicit AttentionFinder(const Network& network)
      : makers_(network.names.size()), readers_(network.names.size()) {
    for (const Node& node : network.nodes) {
      for (const ValueNumber input : node.inputs) {
        if (input != kAbsent) readers_[input].push_back(&node);
      }
      if (node.outputs[0] != kAbsent) makers_[node.outputs[0]] = &node;
    }
    for (const ValueNumber output : network.outputs) readers_[output].push_back(nullptr);
  }

  std::optional<SpelledAttention> around(const Node& softmax) const {
    SpelledAttention found{.nodes = {&softmax}, .softmax = &softmax};
    ValueNumber scores = softmax.input(0);
    if (const Node* sum = private_maker(scores, "Add")) {
      SpelledAttention trial;
      const int side = private_maker(unscaled(sum->input(0), trial), "MatMul") != nullptr ? 0 : 1;
      scores = sum->input(side);
      found.mask = sum->input(1 - side);
      found.nodes.push_back(sum);
      if (found.mask == kAbsent) return std::nullopt;
    }
    const Node* product = private_maker(unscaled(scores, found), "MatMul");
    if (product == nullptr || !follow_weights(softmax.outputs[0], found)) return std::nullopt;
    found.nodes.push_back(product);
    found.queries = unscaled(product->input(0), found);
    found.turned_keys = unscaled(product->input(1), found);
    std::ranges::sort(found.nodes, std::less());
    return found;
  }

 private:
  const Node* private_maker(ValueNumber value, std::string_view op) const {
    const Node* maker = value != kAbsent && readers_[value].size() == 1 ? makers_[value] : nullptr;
    return maker != nullptr && maker->op == op ? maker : nullptr;
  }

  // Exporters scale once at most in each place. Another Mul, as of a rotary embedding, fails later.
  ValueNumber unscaled(ValueNumber value, SpelledAttention& found) const {
    const Node* scaling = private_maker(value, "Mul");
    if (scaling == nullptr) scaling = private_maker(value, "Div");
    if (scaling == nullptr) return value;
    found.nodes.push_back(scaling);
    found.scalings.push_back(scaling);
    return scaling->input(0);
  }

  bool follow_weights(ValueNumber weights, SpelledAttention& found) const {
    if (const auto& both = readers_[weights];
        both.size() == 2 && both[0] != nullptr && both[1] != nullptr) {
      if (both[1]->op != "Where" || private_maker(both[1]->input(0), "IsNaN") != both[0] ||
          both[1]->input(2) != weights)
        return false;
      found.nodes.insert(found.nodes.end(), both.begin(), both.end());
      found.instead_of_nan = both[1]->input(1);
      weights = both[1]->outputs[0];
    }
    while (weights != kAbsent && readers_[weights].size() == 1) {
      const Node* next = readers_[weights][0];
      if (next == nullptr || next->input(0) != weights) return false;
      found.nodes.push_back(next);
      if (next->op == "MatMul") return true;
      if (next->op == "Dropout" && found.dropout == nullptr &&
          (next->outputs.size() < 2 || next->outputs[1] == kAbsent)) {
        found.dropout = next;
      } else if (next->op != "Cast" || !next->attributes.contains("to") ||
                 next->attributes.at("to").integers != Shape{onnx_number(DType::kF32)}) {
        return false;
      }
      weights = next->outputs[0];
    }
    return false;
  }

  std::vector<const Node*> makers_;
  // An output has a reader that is null.
  std::vector<std::vector<const Node*>> readers_;
};

std::optional<float> known_number(const Value& value) {
  if (!value.defined() || !value.is_constant() || value.rank() > 1 ||
      count_elements(value.shape()) != 1)
    return std::nullopt;
  return value.array().floats()[0];
}

}  // namespace

std::optional<Value> SpelledAttention::run(const std::function<Value(ValueNumber)>& read,
                                           const Surroundings& around) const {
  const Values heads{read(queries), read(turned_keys), read(nodes.back()->input(1))};
  const auto is_usable = [](const Value& x) {
    return x.defined() && !x.is_empty() && x.type() == DType::kF32;
  };
  if (!std::ranges::all_of(heads, is_usable) || heads[0].is_constant()) return std::nullopt;
  const int rank = heads[0].rank();
  const auto call_of = [&](const Node& node) {
    Values inputs;
    for (const ValueNumber input : node.inputs) inputs.push_back(read(input));
    return Call(node, around.network->opset, std::move(inputs), /*is_folded=*/false, around);
  };
  const int64_t axis = call_of(*softmax).integer("axis", around.network->opset < 13 ? 1 : -1);
  if (rank < 3 || rank > 4 || heads[1].rank() != rank || heads[2].rank() != rank ||
      (axis != -1 && axis != rank - 1))
    return std::nullopt;
  // A product broadcasts only an axis of 1.
  if (const int64_t shared = heads[1].shape()[rank - 3];
      shared != 1 && shared != heads[0].shape()[rank - 3])
    return std::nullopt;

  AttentionOptions options{.zeroes_blind_queries = instead_of_nan != kAbsent};
  if (options.zeroes_blind_queries && known_number(read(instead_of_nan)) != 0) return std::nullopt;
  for (const Node* scaling : scalings) {
    const std::optional<float> number = known_number(read(scaling->input(1)));
    if (!number) return std::nullopt;
    options.scale *= scaling->op == "Mul" ? *number : 1 / *number;
  }
  if (mask != kAbsent && (!is_usable(read(mask)) || read(mask).rank() > rank)) return std::nullopt;
  if (dropout != nullptr) {
    options.dropout = dropout_rate(call_of(*dropout));
    options.seed = call_of(*dropout).seed();
  }
  const auto as_heads = [&](const Value& x) {
    const Tensor tensor = x.on(around.device);
    return rank == 4 ? tensor : reshape(tensor, {1, tensor.dim(0), tensor.dim(1), tensor.dim(2)});
  };
  const Value keys =
      heads[1].transposed(rank == 4 ? std::vector{0, 1, 3, 2} : std::vector{0, 2, 1});
  const std::optional<Tensor> result =
      fused_attention({as_heads(heads[0]), as_heads(keys), as_heads(heads[2]),
                       mask != kAbsent ? read(mask).on(around.device) : Tensor(), around.draw},
                      options);
  if (!result) return std::nullopt;
  if (rank == 4) return Value(*result, DType::kF32).transposed({0, 2, 1, 3});
  return Value(reshape(*result, {result->shape().begin() + 1, result->shape().end()}), DType::kF32)
      .transposed({1, 0, 2});
}

std::vector<SpelledAttention> find_spelled_attention(const Network& network) {
  const AttentionFinder finder(network);
  std::vector<SpelledAttention> all;
  std::set<const Node*> taken;
  for (const Node& node : network.nodes) {
    std::optional<SpelledAttention> found =
        node.op == "Softmax" ? finder.around(node) : std::nullopt;
    if (!found ||
        std::ranges::any_of(found->nodes, [&](const Node* each) { return taken.contains(each); }))
      continue;
    taken.insert(found->nodes.begin(), found->nodes.end());
    all.push_back(*std::move(found));
  }
  return all;
}

}  // namespace tandem::imported
