#include "graph/fusion/fusion_remake.h"

#include <algorithm>
#include <set>

#include "ops/loops/nest.h"

namespace tandem {
namespace {

constexpr int kDeepestRemake = 4;
constexpr size_t kMostRemadeNodes = 16;

class Remaker {
 public:
  Remaker(const FusionView& view, const Group& group, const std::vector<bool>& is_stored)
      : view_(view),
        graph_(view.graph()),
        is_stored_(is_stored),
        space_(view.space(group[0])),
        nodes_(group.begin(), group.end()) {}

  Group run() && {
    const size_t most_nodes = nodes_.size() + kMostRemadeNodes;
    // One remake can load what makes another free, so look again after each.
    while (nodes_.size() < most_nodes && remake_one()) {
    }
    return {nodes_.begin(), nodes_.end()};
  }

 private:
  struct Way {
    int64_t bytes = 0;
    std::vector<NodeId> nodes;
    // Whether it loads a map's result that nothing else has asked to be stored.
    bool adds_store = false;
  };

  bool remake_one() {
    loaded_.clear();
    for (const NodeId id : nodes_) {
      for (const ValueId input : graph_.nodes[id].inputs) {
        const ValueId source = view_.source(input);
        if (!nodes_.contains(graph_.values[source].producer)) loaded_.insert(source);
      }
    }
    return std::ranges::any_of(loaded_, [&](ValueId value) {
      const Way way = cheapest(value, kDeepestRemake);
      nodes_.insert(way.nodes.begin(), way.nodes.end());
      return !way.nodes.empty();
    });
  }

  bool can_remake(NodeId id) const {
    if (id == kNone || !view_.is_fusable(id) || view_.space(id) != space_) return false;
    const Node& node = graph_.nodes[id];
    return node.op.traits().kind == OpKind::kMap && !node.op.traits().is_expensive &&
           node.outputs.size() == 1;
  }

  // Broadcast operands stay in cache.
  bool costs_nothing(ValueId value) const {
    const NodeId producer = graph_.values[value].producer;
    return loaded_.contains(value) || nodes_.contains(producer) ||
           (producer != kNone && view_.is_free(producer)) ||
           graph_.type(value).elements() != AxisSet{space_}.size();
  }

  Way cheapest(ValueId value, int depth) const {
    Way load{graph_.type(value).bytes()};
    const NodeId producer = graph_.values[value].producer;
    load.adds_store = !is_stored_[value] && can_remake(producer);
    if (depth == 0 || !can_remake(producer)) return load;
    Way remake{0, {producer}};
    for (const ValueId input : graph_.nodes[producer].inputs) {
      if (costs_nothing(view_.source(input))) continue;
      const Way way = cheapest(view_.source(input), depth - 1);
      remake.bytes += way.bytes;
      remake.adds_store = remake.adds_store || way.adds_store;
      remake.nodes.insert(remake.nodes.end(), way.nodes.begin(), way.nodes.end());
    }
    // At equal cost, remaking still wins if it spares the store.
    return std::pair(remake.bytes, remake.adds_store) < std::pair(load.bytes, load.adds_store)
               ? remake
               : load;
  }

  const FusionView& view_;
  const Graph& graph_;
  const std::vector<bool>& is_stored_;
  const Shape& space_;
  std::set<NodeId> nodes_;
  std::set<ValueId> loaded_;
};

}  // namespace

Group with_remade_maps(const FusionView& view, const Group& group,
                       const std::vector<bool>& is_stored) {
  return Remaker(view, group, is_stored).run();
}

}  // namespace tandem
