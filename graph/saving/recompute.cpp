#include "graph/saving/recompute.h"

#include <cmath>
#include <set>

#include "graph/ir/rewriter.h"
#include "graph/saving/segments.h"
#include "ops/defs/traffic.h"

namespace tandem {
namespace {

// A kernel with no more arithmetic than this for each byte of its result runs at memory's speed.
constexpr int64_t kCheapFlopsPerByte = 4;

Origin as_recomputed(Origin origin) {
  origin.phase = Phase::kRecompute;
  if (!origin.parts) return origin;
  std::vector<OriginPart> parts = *origin.parts;
  for (OriginPart& part : parts) part.phase = Phase::kRecompute;
  origin.parts = std::make_shared<const std::vector<OriginPart>>(std::move(parts));
  return origin;
}

// From the turn on, a node that reads a dropped value gets a clone of it, made when first needed.
// State changes only through the updates of captures, which the clones do not feed.
class Remaker {
 public:
  Remaker(const Graph& graph, const std::vector<bool>& is_dropped)
      : graph_(graph), is_dropped_(is_dropped), out_(graph), clones_(graph.values.size(), kNone) {}

  Graph run(NodeId turn) && {
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const Node& node = graph_.nodes[id];
      if (id < turn || node.is_view()) {
        out_.copy(node);
        continue;
      }
      clone_makers(node);
      out_.emit(node, node.op, late_inputs(node));
    }
    return std::move(out_).finish();
  }

 private:
  void clone_makers(const Node& reader) {
    std::set<NodeId> makers;
    for (std::vector<const Node*> open{&reader}; !open.empty();) {
      const Node* node = open.back();
      open.pop_back();
      for (const ValueId input : node->inputs) {
        const ValueId root = graph_.root(input);
        if (is_dropped_[root] && clones_[root] == kNone &&
            makers.insert(graph_.values[root].producer).second) {
          open.push_back(graph_.producer(root));
        }
      }
    }
    for (const NodeId id : makers) {
      const Node& node = graph_.nodes[id];
      const Node& clone = out_.add(node.op, late_inputs(node), as_recomputed(node.origin));
      for (size_t i = 0; i < node.outputs.size(); ++i) clones_[node.outputs[i]] = clone.outputs[i];
    }
  }

  std::vector<ValueId> late_inputs(const Node& node) {
    std::vector<ValueId> inputs;
    for (const ValueId input : node.inputs) {
      const ValueId root = graph_.root(input);
      inputs.push_back(is_dropped_[root] ? out_.view_like(input, clones_[root]) : out_[input]);
    }
    return inputs;
  }

  const Graph& graph_;
  const std::vector<bool>& is_dropped_;
  Rewriter out_;
  std::vector<ValueId> clones_;
};

bool is_cheap(const Graph& graph, const Node& node) {
  const Types outputs = graph.types(node.outputs);
  int64_t bytes = 0;
  for (const TensorType& type : outputs) bytes += type.bytes();
  return !node.op.traits().is_collective &&
         node.op.cost(graph.types(node.inputs), outputs).flops <= kCheapFlopsPerByte * bytes;
}

// The value and the unsaved ones that lead to it. Empty unless they come cheaply from kept values.
std::vector<ValueId> cheap_path(const Graph& graph, const StepOutline& outline,
                                const std::vector<bool>& is_dropped, ValueId value,
                                double most_passes) {
  std::vector path{value};
  double bytes_left = most_passes * static_cast<double>(outline.bytes[value]);
  for (size_t i = 0; i < path.size(); ++i) {
    const Node& maker = *graph.producer(path[i]);
    bytes_left -= static_cast<double>(
        bytes_moved(maker.op, graph.types(maker.inputs), graph.types(maker.outputs)));
    if (bytes_left < 0 || !is_cheap(graph, maker)) return {};
    for (const ValueId input : maker.inputs) {
      const ValueId root = graph.root(input);
      if (!outline.is_large(root)) continue;
      if (is_dropped[root]) return {};
      if (outline.first_late_reader(root) == kNone) path.push_back(root);
    }
  }
  return path;
}

// The nodes before the turn that make something large.
struct Chain {
  Chain(const Graph& graph, const StepOutline& outline, const LeftShares& shares) {
    const auto part = [](double share, int64_t bytes) {
      return std::llround(share * static_cast<double>(bytes));
    };
    std::vector<int64_t> working = outline.live;
    for (const ValueId value : outline.saved) {
      add_over(working, outline.made[value], outline.readers[value].back() + 1,
               -outline.bytes[value]);
    }
    std::vector<int64_t> crossing(outline.turn);
    for (NodeId id = 0; id < outline.turn; ++id) {
      Link link{.checkpoint = crossing[id],
                .resident = part(shares.of_checkpoints, crossing[id]),
                .working = std::max<int64_t>(working[id], 0)};
      int64_t made = 0;
      for (const ValueId output : graph.nodes[id].outputs) {
        if (!outline.is_large(output)) continue;
        made += outline.bytes[output];
        add_over(crossing, id + 1, outline.last_early_reader(output) + 1, outline.bytes[output]);
        const NodeId first = outline.first_late_reader(output);
        if (first == kNone) continue;
        link.saved += part(shares.of_saved, outline.bytes[output]);
        link.working =
            std::max(link.working, most_over(working, first, outline.readers[output].back() + 1));
      }
      if (made == 0) continue;
      // A value that is saved in a smaller form is still whole while the forward pass uses it.
      if (shares.of_saved < 1) link.working = std::max(link.working, crossing[id] + made);
      nodes.push_back(id);
      links.push_back(link);
    }
  }

  std::vector<NodeId> nodes;
  std::vector<Link> links;
};

}  // namespace

std::optional<Graph> recompute_cheap_values(const Graph& graph, const StepOutline& outline,
                                            double effort, double most_passes) {
  std::vector<bool> is_dropped(graph.values.size());
  std::vector<std::vector<ValueId>> paths;
  int64_t total = 0;
  for (const ValueId value : outline.saved) {
    std::vector<ValueId> path = cheap_path(graph, outline, is_dropped, value, most_passes);
    if (path.empty()) continue;
    for (const ValueId dropped : path) is_dropped[dropped] = true;
    total += outline.bytes[value];
    paths.push_back(std::move(path));
  }
  if (paths.empty()) return std::nullopt;
  int64_t freed = 0;
  for (const std::vector<ValueId>& path : paths) {
    for (const ValueId value : path)
      is_dropped[value] = static_cast<double>(freed) < effort * static_cast<double>(total);
    freed += outline.bytes[path[0]];
  }
  return Remaker(graph, is_dropped).run(outline.turn);
}

Graph recompute_segments(const Graph& graph, const StepOutline& outline, double effort,
                         const LeftShares& shares) {
  const Chain chain(graph, outline, shares);
  const int64_t least = least_peak(chain.links);
  const auto spare = static_cast<double>(whole_peak(chain.links) - least);
  const std::vector<size_t> starts =
      cut_into_segments(chain.links, least + std::llround((1 - effort) * spare));

  std::vector<bool> is_dropped(graph.values.size());
  for (size_t segment = 0; segment + 1 < starts.size(); ++segment) {
    const NodeId next_start = chain.nodes[starts[segment + 1]];
    const auto is_checkpoint = [&](ValueId value) {
      return outline.is_large(value) && outline.last_early_reader(value) >= next_start;
    };
    for (size_t link = starts[segment]; link < starts[segment + 1]; ++link) {
      const Node& node = graph.nodes[chain.nodes[link]];
      // What a checkpoint's maker also saves, such as its mask, is not worth running it again.
      if (node.op.traits().is_collective || std::ranges::any_of(node.outputs, is_checkpoint))
        continue;
      for (const ValueId output : node.outputs) is_dropped[output] = outline.is_large(output);
    }
  }
  return Remaker(graph, is_dropped).run(outline.turn);
}

}  // namespace tandem
