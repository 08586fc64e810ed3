#include "graph/ir/pause.h"
#include "graph/ir/rewriter.h"
#include "graph/passes/passes.h"
#include "ops/defs/shape.h"

namespace tandem {
namespace {

class Cutter {
 public:
  Cutter(const Graph& graph, NodeId pause)
      : graph_(graph),
        pause_(pause),
        forward_outputs_(graph.nodes[pause].op.get<Pause>().outputs),
        out_(graph),
        is_read_late_(graph.values.size()),
        kept_(graph.values.size(), kNone) {
    for (const Node& node : std::span(graph.nodes).subspan(pause + 1)) {
      if (is_early(node.outputs[0])) continue;
      for (const ValueId input : node.inputs) is_read_late_[graph.root(input)] = true;
    }
  }

  Graph run() && {
    add_forward_half();
    const Cut cut{static_cast<NodeId>(out_.graph().nodes.size()), graph_.inputs.size(),
                  forward_outputs_};
    for (const ValueId gradient : graph_.nodes[pause_].outputs)
      out_.replace(gradient, out_.add_input(graph_.type(gradient)));
    add_backward_half();
    Graph graph = std::move(out_).finish();
    graph.cut = cut;
    // The backward half must write each of its outputs itself.
    for (ValueId& output : std::span(graph.outputs).subspan(forward_outputs_)) {
      if (graph.values[graph.root(output)].producer >= cut.node) continue;
      output = graph.add_node(Copy{}, {output}, Types{graph.type(output)}, {{}, Phase::kBackward})
                   .outputs[0];
    }
    return graph;
  }

 private:
  // `insert_copies` has put the forward half's copies at the very end.
  bool is_early(ValueId value) const {
    const Node* maker = graph_.producer(value);
    if (graph_.values[value].producer < pause_) return true;
    return (maker->is_view() || maker->op.get_if<Copy>() != nullptr) && is_early(maker->inputs[0]);
  }

  void place(ValueId value) {
    if (out_.has(value)) return;
    place(graph_.producer(value)->inputs[0]);
    out_.copy(*graph_.producer(value));
  }

  // The next forward call overwrites the state that this one changes, perhaps before its backward
  // call, which must see the state of its own.
  void keep_if_read_late(ValueId root) {
    if (is_read_late_[root] && kept_[root] == kNone)
      kept_[root] = out_.add(Copy{}, {out_[root]}, {}).outputs[0];
  }

  void add_forward_half() {
    for (const Node& node : std::span(graph_.nodes).first(pause_)) out_.copy(node);
    std::vector<const Capture*> changed;
    for (const Capture& capture : graph_.captures) {
      if (capture.update != kNone && is_early(capture.update)) changed.push_back(&capture);
    }
    for (const Capture* capture : changed) keep_if_read_late(capture->value);
    // In their old order, in which each copy reads a capture before another overwrites it.
    std::vector<ValueId> results(graph_.outputs.begin(), graph_.outputs.begin() + forward_outputs_);
    for (const Capture* capture : changed) results.push_back(capture->update);
    std::vector<ValueId> copies;
    for (ValueId value : results) {
      for (; !out_.has(value); value = graph_.producer(value)->inputs[0]) copies.push_back(value);
    }
    std::ranges::sort(copies, {}, [&](ValueId value) { return graph_.values[value].producer; });
    for (const ValueId value : copies) place(value);
    for (const Capture* capture : changed) keep_if_read_late(graph_.root(capture->update));
  }

  void add_backward_half() {
    for (const Node& node : std::span(graph_.nodes).subspan(pause_ + 1)) {
      if (out_.has(node.outputs[0])) continue;
      std::vector<ValueId> inputs = out_[node.inputs];
      for (size_t i = 0; i < inputs.size(); ++i) {
        const ValueId kept = kept_[graph_.root(node.inputs[i])];
        if (kept != kNone) inputs[i] = out_.view_like(node.inputs[i], kept);
      }
      out_.emit(node, node.op, std::move(inputs));
    }
  }

  const Graph& graph_;
  NodeId pause_;
  size_t forward_outputs_;
  Rewriter out_;
  // These are indexed by root value.
  std::vector<bool> is_read_late_;
  std::vector<ValueId> kept_;
};

}  // namespace

std::optional<Graph> cut_at_pause(const Graph& graph) {
  const NodeId pause = find_pause(graph);
  if (pause == kNone) return std::nullopt;
  return Cutter(graph, pause).run();
}

}  // namespace tandem
