#include "graph/fusion/fusion_groups.h"

#include <algorithm>
#include <limits>
#include <map>
#include <numeric>
#include <optional>

#include "ops/defs/convert.h"

namespace tandem {
namespace {

constexpr size_t kMostNodesInGroup = 64;

// When a node runs: after which opaque node, and after how many passes over memory since then.
struct Stage {
  NodeId anchor = kNone;
  int depth = 0;

  auto operator<=>(const Stage&) const = default;
};
constexpr Stage kNever{std::numeric_limits<NodeId>::max()};

// A transposition would keep its whole group from being vectorised.
bool transposes(const Graph& graph, const Node& node) {
  const TensorType& output = graph.type(node.outputs[0]);
  return std::ranges::any_of(node.inputs, [&](ValueId input) {
    return graph.type(input).shape() == output.shape() &&
           graph.type(input).layout() != output.layout();
  });
}

// The node that computes an input, or kNone if it is there from the start.
NodeId maker(const FusionView& view, ValueId input) {
  const NodeId producer = view.graph().values[view.source(input)].producer;
  return producer == kNone || view.is_free(producer) ? kNone : producer;
}

// Whether the consumer can take the producer's result point by point, without memory in between.
bool can_join(const FusionView& view, NodeId producer, NodeId consumer) {
  return view.is_fusable(producer) && view.is_fusable(consumer) &&
         view.graph().nodes[producer].op.traits().kind == OpKind::kMap &&
         view.space(producer) == view.space(consumer);
}

std::vector<Stage> earliest_stages(const FusionView& view) {
  const std::vector<Node>& nodes = view.graph().nodes;
  std::vector<Stage> stages(nodes.size());
  for (NodeId id = 0; id < nodes.size(); ++id) {
    stages[id] = view.is_fusable(id) ? Stage{kNone, 1} : Stage{id, 0};
    for (const ValueId input : nodes[id].inputs) {
      const NodeId producer = maker(view, input);
      if (producer == kNone) continue;
      Stage ready = stages[producer];
      if (!can_join(view, producer, id)) ++ready.depth;
      stages[id] = std::max(stages[id], ready);
    }
  }
  return stages;
}

// A map that is ready early waits for its first consumer, if it can then run in the same kernel.
void sink_maps(const FusionView& view, std::vector<Stage>& stages) {
  const std::vector<Node>& nodes = view.graph().nodes;
  std::vector<Stage> first_to_join(nodes.size(), kNever);
  std::vector<Stage> first_to_load(nodes.size(), kNever);
  for (auto id = static_cast<NodeId>(nodes.size()) - 1; id >= 0; --id) {
    if (view.is_free(id)) continue;
    if (first_to_join[id] < first_to_load[id]) stages[id] = first_to_join[id];
    for (const ValueId input : nodes[id].inputs) {
      const NodeId producer = maker(view, input);
      if (producer == kNone) continue;
      Stage& first = (can_join(view, producer, id) ? first_to_join : first_to_load)[producer];
      first = std::min(first, stages[id]);
    }
  }
}

class DisjointSets {
 public:
  explicit DisjointSets(size_t size) : parents_(size) {
    std::iota(parents_.begin(), parents_.end(), 0);
  }
  NodeId find(NodeId id) {
    while (parents_[id] != id) id = parents_[id] = parents_[parents_[id]];
    return id;
  }
  void unite(NodeId a, NodeId b) { parents_[find(a)] = find(b); }

 private:
  std::vector<NodeId> parents_;
};

// Within a stage and an index space, joins the nodes that follow from one opaque node. Before the
// first of those, such as among the weights' casts, only nodes that touch the same tensor are kin.
// So it is with updates, which may all wait for one node and share nothing else.
DisjointSets find_kin(const FusionView& view, const std::vector<Stage>& stages) {
  const Graph& graph = view.graph();
  DisjointSets kin(graph.nodes.size());
  std::map<std::tuple<Stage, Shape, ValueId>, NodeId> first;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!view.is_fusable(id)) continue;
    const auto meet_at = [&](ValueId value) {
      kin.unite(id, first.try_emplace({stages[id], view.space(id), value}, id).first->second);
    };
    if (stages[id].anchor != kNone && graph.nodes[id].origin.phase != Phase::kUpdate)
      meet_at(kNone);
    std::ranges::for_each(graph.nodes[id].outputs, meet_at);
    for (const ValueId input : graph.nodes[id].inputs) {
      if (squeezed(view.type_in(id, input).shape()) == view.space(id)) meet_at(view.source(input));
    }
  }
  return kin;
}

// Which axes of the squeezed index space a reduction keeps. Empty for any other node.
std::optional<std::vector<bool>> kept_axes(const FusionView& view, NodeId id) {
  const Node& node = view.graph().nodes[id];
  if (node.op.traits().kind != OpKind::kReduce) return std::nullopt;
  const TensorType input = view.type_in(id, node.inputs[0]);
  std::vector<bool> kept;
  for (int axis = 0; axis < input.rank(); ++axis) {
    if (input.dim(axis) != 1) kept.push_back(view.type_in(id, node.outputs[0]).dim(axis) != 1);
  }
  return kept;
}

}  // namespace

FusionView::FusionView(const Graph& graph)
    : graph_(graph),
      sources_(graph.values.size()),
      roles_(graph.nodes.size(), Role::kOpaque),
      spaces_(graph.nodes.size()),
      matrices_(graph) {
  std::iota(sources_.begin(), sources_.end(), 0);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const OpKind kind = node.op.traits().kind;
    const ValueId runs_over = kind == OpKind::kReduce ? node.inputs[0] : node.outputs[0];
    spaces_[id] = squeezed(type_in(id, runs_over).shape());
    if (node.is_view() &&
        matrices_.keeps_points(graph.type(sources_[node.inputs[0]]), graph.type(runs_over))) {
      sources_[node.outputs[0]] = sources_[node.inputs[0]];
      roles_[id] = Role::kFree;
    } else if (node.op.get_if<Full>() != nullptr) {
      roles_[id] = Role::kFree;
    } else if (kind == OpKind::kReduce || (kind == OpKind::kMap && !transposes(graph, node))) {
      roles_[id] = Role::kFusable;
    }
  }
}

std::vector<Group> find_groups(const FusionView& view) {
  const Graph& graph = view.graph();
  std::vector<Stage> stages = earliest_stages(view);
  sink_maps(view, stages);
  DisjointSets kin = find_kin(view, stages);

  std::map<std::pair<Stage, NodeId>, Group> families;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!view.is_free(id)) families[{stages[id], kin.find(id)}].push_back(id);
  }

  // Cutting a family into runs of its order never makes a cycle.
  std::vector<Group> groups;
  for (const auto& [key, family] : families) {
    groups.emplace_back();
    std::optional<std::vector<bool>> kept_so_far;
    for (const NodeId id : family) {
      const auto kept = kept_axes(view, id);
      if (groups.back().size() == kMostNodesInGroup ||
          (kept && kept_so_far && kept != kept_so_far)) {
        groups.emplace_back();
        kept_so_far.reset();
      }
      if (kept) kept_so_far = kept;
      groups.back().push_back(id);
    }
  }
  return groups;
}

}  // namespace tandem
