#include "ops/core/tape.h"

#include <algorithm>
#include <atomic>
#include <optional>
#include <unordered_map>
#include <unordered_set>

#include "ops/core/apply.h"
#include "ops/core/gradient_buckets.h"
#include "ops/defs/convert.h"
#include "runtime/scoped_value.h"
#include "tandem/ops.h"

namespace tandem {

struct TapeNode {
  TapeNode() = default;
  TapeNode(const TapeNode&) = delete;
  TapeNode& operator=(const TapeNode&) = delete;
  // Unlinks in a loop: letting each node destroy the next would overflow the stack on a long tape.
  ~TapeNode() {
    while (!inputs.empty()) {
      const std::shared_ptr<TapeNode> node = std::move(inputs.back().node);
      inputs.pop_back();
      if (node.use_count() != 1) continue;
      std::ranges::move(node->inputs, std::back_inserter(inputs));
      node->inputs.clear();
    }
  }

  static inline std::atomic<uint64_t> count = 0;
  // A node is younger than all that it reads.
  uint64_t age = count++;
  // Empty for a leaf.
  std::optional<Op> op;
  std::string layer;
  std::vector<TapeEdge> inputs;
  Types output_types;
  Saved saved;
  bool is_walked = false;
};

namespace {

Tensors keep(TensorSpan tensors, uint32_t which) {
  Tensors kept(tensors.size());
  for (size_t i = 0; which != 0 && i < tensors.size(); ++i) {
    if ((which & operands(i)) == 0) continue;
    kept[i] = tensors[i].detach();
    if (const auto& buffer = kept[i].impl()->buffer) {
      buffer->relabel([](TensorLabel& label) {
        if (label.role == Role::kActivations) label.role = Role::kSavedActivations;
      });
    }
  }
  return kept;
}

// All that the outputs come from, oldest first.
std::vector<TapeNode*> nodes_before(TensorSpan outputs) {
  std::vector<TapeNode*> nodes;
  std::unordered_set<TapeNode*> seen{nullptr};
  for (const Tensor& output : outputs) {
    TapeNode* node = output.impl()->tape.node.get();
    if (seen.insert(node).second) nodes.push_back(node);
  }
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const TapeEdge& edge : nodes[i]->inputs) {
      if (seen.insert(edge.node.get()).second) nodes.push_back(edge.node.get());
    }
  }
  std::ranges::sort(nodes, {}, &TapeNode::age);
  return nodes;
}

// The nodes between the outputs and the sources, youngest first.
std::vector<TapeNode*> nodes_between(TensorSpan outputs, std::unordered_set<TapeNode*>& wanted) {
  std::vector<TapeNode*> between;
  for (TapeNode* node : nodes_before(outputs)) {
    const auto leads_to_source = [&](const TapeEdge& e) { return wanted.contains(e.node.get()); };
    if (std::ranges::none_of(node->inputs, leads_to_source)) continue;
    wanted.insert(node);
    between.push_back(node);
  }
  std::ranges::reverse(between);
  return between;
}

// For each node, the leaves among the sources whose gradients are complete once it has been walked.
std::unordered_map<TapeNode*, std::vector<TapeNode*>> leaves_completed_by(
    const std::vector<TapeNode*>& nodes, std::unordered_set<TapeNode*> sources) {
  std::unordered_map<TapeNode*, std::vector<TapeNode*>> completed;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    for (const TapeEdge& edge : (*node)->inputs) {
      if (is_leaf(edge) && sources.erase(edge.node.get()) > 0)
        completed[*node].push_back(edge.node.get());
    }
  }
  return completed;
}

// Undoes the broadcast, cast and change of layout that an op applied to its input.
Tensor conform(Tensor gradient, const TensorType& type) {
  if (gradient.shape() != type.shape()) {
    const int missing = gradient.type().rank() - type.rank();
    std::vector<int> axes;
    for (int axis = 0; axis < gradient.type().rank(); ++axis) {
      const int64_t size = axis < missing ? 1 : type.dim(axis - missing);
      if (gradient.dim(axis) != size) axes.push_back(axis);
    }
    if (!axes.empty()) gradient = sum(gradient, axes, KeepDims::kYes);
    gradient = reshape(gradient, type.shape());
  }
  return convert(gradient, type);
}

}  // namespace

TapeEdge make_leaf(const TensorType& type) {
  auto node = std::make_shared<TapeNode>();
  node->output_types = {type};
  return {std::move(node)};
}

bool is_leaf(const TapeEdge& edge) { return edge.node && !edge.node->op; }

void add_to_tape(const Op& op, TensorSpan inputs, TensorSpan outputs) {
  if (!is_float(outputs[0].dtype()) || std::ranges::none_of(inputs, &Tensor::requires_grad)) return;
  auto node = std::make_shared<TapeNode>();
  node->op = op;
  node->layer = op_context().origin.layer;
  for (const Tensor& input : inputs) node->inputs.push_back(input.impl()->tape);
  node->output_types = types_of(outputs);
  node->saved = {types_of(inputs), keep(inputs, op.traits().saved_inputs),
                 keep(outputs, op.traits().saved_outputs)};
  for (int i = 0; i < outputs.size(); ++i) {
    if (is_float(outputs[i].dtype())) outputs[i].impl()->tape = {node, i};
  }
}

Tensors grad(const Tensor& loss, TensorSpan sources) { return grad_added_to({}, loss, sources); }

Tensors grad_added_to(TensorSpan sums, const Tensor& loss, TensorSpan sources) {
  if (loss.type().elements() != 1) {
    fail("grad: the loss must have one element, but it is {}. Take its sum or mean.", loss.type());
  }
  if (!loss.requires_grad()) {
    fail(
        "grad: the loss has no tape. It must be computed from tensors that require gradients, "
        "outside NoGrad, and in the same compiled function.");
  }
  const ScopedValue backward(op_context().origin, {op_context().origin.layer, Phase::kBackward});
  Tensors outputs{loss};
  Tensors gradients{full(loss.type(), 1, loss.device())};
  if (!sums.empty()) {
    const std::vector<TapeNode*> nodes = nodes_before(outputs);
    const std::unordered_set<TapeNode*> reached(nodes.begin(), nodes.end());
    for (size_t i = 0; i < sources.size(); ++i) {
      if (!reached.contains(sources[i].impl()->tape.node.get())) continue;
      outputs.push_back(sources[i]);
      gradients.push_back(sums[i]);
    }
  }
  return pull_back(outputs, std::move(gradients), sources);
}

Tensors pull_back(TensorSpan outputs, Tensors output_gradients, TensorSpan sources,
                  bool keeps_tape) {
  std::unordered_set<TapeNode*> source_nodes;
  for (const Tensor& source : sources) {
    if (!source.requires_grad()) fail("grad: call require_grad on {} first", source.type());
    source_nodes.insert(source.impl()->tape.node.get());
  }

  const NoGrad no_grad;
  const Autocast as_given(DType::kF32);
  Origin& origin = op_context().origin;
  const ScopedValue backward(origin, {origin.layer, Phase::kBackward});

  std::unordered_map<TapeNode*, Tensors> gradients;
  const auto accumulate = [&](const TapeEdge& edge, const Tensor& gradient) {
    Tensors& totals = gradients[edge.node.get()];
    totals.resize(edge.node->output_types.size());
    const Tensor term = conform(gradient, edge.node->output_types[edge.output]);
    Tensor& total = totals[edge.output];
    total = total.defined() ? total + term : term;
  };
  for (size_t i = 0; i < outputs.size(); ++i)
    accumulate(outputs[i].impl()->tape, std::exchange(output_gradients[i], {}));

  std::unordered_set<TapeNode*> wanted = source_nodes;
  const auto walk = [&](TapeNode* node) {
    if (std::exchange(node->is_walked, !keeps_tape)) {
      fail(
          "grad: the tape through {} was freed by an earlier call. Ask for all the gradients at "
          "once, or compute the loss again.",
          node->op->name());
    }
    Saved saved = keeps_tape ? node->saved : std::move(node->saved);
    if (!gradients.contains(node)) return;
    if (!node->op->has_vjp()) fail("grad: {} has no gradient", node->op->name());
    for (const TapeEdge& edge : node->inputs)
      saved.needs.push_back(wanted.contains(edge.node.get()));

    origin.layer = node->layer;
    const Tensors results = node->op->vjp(saved, gradients[node]);
    if (!source_nodes.contains(node)) gradients.erase(node);
    for (size_t i = 0; i < results.size(); ++i) {
      if (results[i].defined() && saved.needs.at(i)) accumulate(node->inputs[i], results[i]);
    }
  };
  const std::vector<TapeNode*> nodes = nodes_between(outputs, wanted);
  if (gradient_communicator()) {
    GradientBuckets buckets(gradient_communicator());
    auto completed = leaves_completed_by(nodes, source_nodes);
    for (TapeNode* node : nodes) {
      walk(node);
      for (TapeNode* leaf : completed[node]) {
        if (gradients.contains(leaf)) buckets.add(gradients[leaf][0]);
      }
    }
    std::move(buckets).finish();
  } else {
    std::ranges::for_each(nodes, walk);
  }

  Tensors results;
  for (const Tensor& source : sources) {
    const TapeEdge& edge = source.impl()->tape;
    const auto found = gradients.find(edge.node.get());
    const bool is_reached = found != gradients.end() && found->second[edge.output].defined();
    results.push_back(is_reached ? found->second[edge.output].detach() : Tensor());
  }
  return results;
}

}  // namespace tandem
