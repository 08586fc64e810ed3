// Keeps the traced order, with two changes that can only lower the peak. A node that frees more
// than it makes, such as a weight's update, runs as soon as it can. A node that reads nothing
// computed, such as a weight's cast, runs as late as it can.
#include <algorithm>

#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"

namespace tandem {
namespace {

class Scheduler {
 public:
  explicit Scheduler(const Graph& graph)
      : graph_(graph),
        out_(graph),
        readers_(graph.values.size()),
        unread_(graph.values.size()),
        overwrites_(graph.values.size(), kNone),
        overwriter_(graph.values.size(), kNone),
        is_result_(graph.values.size()) {
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      for (const ValueId root : roots_read(graph.nodes[id])) {
        readers_[root].push_back(id);
        ++unread_[root];
      }
    }
    for (const ValueId result : graph.results()) is_result_[graph.root(result)] = true;
    for (const auto& [tensor, value, update] : graph.captures) {
      if (update == kNone) continue;
      overwrites_[graph.root(update)] = value;
      overwriter_[value] = graph.values[graph.root(update)].producer;
    }
  }

  Graph run() && {
    for (const Node& node : graph_.nodes) {
      if (can_wait(node) || is_placed(node)) continue;
      place(node);
      while (!candidates_.empty()) {
        const Node& candidate = graph_.nodes[candidates_.back()];
        candidates_.pop_back();
        if (!is_placed(candidate) && should_hurry(candidate)) place(candidate);
      }
    }
    for (const ValueId result : graph_.results()) place_producer(result);
    return std::move(out_).finish();
  }

 private:
  // A view reads no memory.
  std::vector<ValueId> roots_read(const Node& node) const {
    std::vector<ValueId> roots;
    for (const ValueId input : node.inputs) {
      const ValueId root = graph_.root(input);
      if (!node.is_view() && std::ranges::count(roots, root) == 0) roots.push_back(root);
    }
    return roots;
  }

  bool is_placed(const Node& node) const { return out_.has(node.outputs[0]); }
  bool is_computed(ValueId root) const { return graph_.producer(root) != nullptr; }

  bool can_wait(const Node& node) const {
    const auto is_result = [&](ValueId value) -> bool { return is_result_[value]; };
    if (node.op.traits().is_collective) return false;
    return node.is_view() ||
           (std::ranges::none_of(roots_read(node),
                                 [&](ValueId root) { return is_computed(root); }) &&
            std::ranges::none_of(node.outputs, is_result));
  }

  bool should_hurry(const Node& node) const {
    if (node.op.traits().is_collective) return false;
    const std::vector<ValueId> roots = roots_read(node);
    int64_t freed = 0;
    for (const ValueId root : roots) {
      if (!out_.has(root)) return false;
      if (is_computed(root) && unread_[root] == 1 && !is_result_[root])
        freed += graph_.type(root).bytes();
    }
    int64_t made = 0;
    for (const ValueId output : node.outputs) {
      const ValueId capture = overwrites_[output];
      if (capture == kNone) {
        made += graph_.type(output).bytes();
      } else if (unread_[capture] > std::ranges::count(roots, capture)) {
        // Others still need the old value, so the new one would have to wait in the arena.
        return false;
      }
    }
    return freed > made;
  }

  void place_producer(ValueId value) {
    if (!out_.has(value)) place(*graph_.producer(value));
  }

  void place(const Node& node) {
    for (const ValueId input : node.inputs) place_producer(input);
    out_.copy(node);
    for (const ValueId root : roots_read(node)) {
      if (--unread_[root] > 1) continue;
      if (is_computed(root)) consider_readers(root);
      if (overwriter_[root] != kNone) candidates_.push_back(overwriter_[root]);
    }
    for (const ValueId output : node.outputs) consider_readers(output);
  }

  void consider_readers(ValueId root) {
    candidates_.insert(candidates_.end(), readers_[root].rbegin(), readers_[root].rend());
  }

  const Graph& graph_;
  Rewriter out_;
  // These are indexed by root value.
  std::vector<std::vector<NodeId>> readers_;
  std::vector<int> unread_;
  std::vector<ValueId> overwrites_;
  std::vector<NodeId> overwriter_;
  std::vector<bool> is_result_;
  std::vector<NodeId> candidates_;
};

}  // namespace

Graph schedule(const Graph& graph) { return Scheduler(graph).run(); }

}  // namespace tandem
