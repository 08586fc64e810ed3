// Moves fused ops into the convolutions and matrix products beside them, in three ways:
//
//   an epilogue         the first reader of a convolution's result
//   a remade prologue   a cheap map that only convolutions read: each makes it, and none stores it
//   a storing prologue  any other map whose first reader takes each pixel once
#include <algorithm>
#include <map>

#include "graph/fusion/fusion.h"
#include "graph/fusion/pixel_programs.h"
#include "graph/ir/rewriter.h"
#include "ops/cpu/conv/families.h"
#include "ops/defs/fused.h"

namespace tandem {
namespace {

constexpr int kInner = Contraction::kInner;

bool is_image(const Access& access) { return access.strides[0] != 0 && !access.is_packed; }

bool stores_image(const LoopProgram& program, ValueId value) {
  return std::ranges::any_of(program.stores, [&](const Store& store) {
    return store.access.operand == value && is_image(store.access);
  });
}

bool is_expensive(const Instruction& instruction) {
  using enum ScalarFn;
  return std::ranges::count(std::array{kExp, kLog, kSqrt, kTanh, kErf, kDiv, kRem, kPow},
                            instruction.fn) > 0;
}

// A convolution on its way to becoming a `Contraction`, with operands numbered by their values.
struct Merger {
  const Node* conv;
  Contraction op;
  // The node whose place it takes: that of its epilogue, or its own.
  NodeId place;
  std::vector<const Node*> absorbed;
};

class ConvolutionFuser {
 public:
  ConvolutionFuser(const Graph& graph, const ConvAlgorithms& algorithm_of, bool spares_memory)
      : graph_(graph),
        spares_memory_(spares_memory),
        readers_(graph.values.size()),
        is_taken_(graph.nodes.size()),
        is_remade_(graph.values.size()) {
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      const Node& node = graph.nodes[id];
      if (node.is_view()) continue;
      for (const ValueId input : node.inputs) readers_[graph.root(input)].push_back(id);
      if (std::string name = algorithm_of(node); !name.empty()) start(id, std::move(name));
    }
    for (const ValueId result : graph.results()) readers_[graph.root(result)].push_back(end());
  }

  Graph run() && {
    // Of two convolutions that feed one loop, the later takes it, so that neither has to wait.
    for (auto entry = mergers_.rbegin(); entry != mergers_.rend(); ++entry) {
      take_epilogue(entry->second);
    }
    for (NodeId id = 0; id < end(); ++id) {
      if (is_taken_[id] || graph_.nodes[id].is_view() ||
          (spares_memory_ && joins_forward_images(graph_.nodes[id])))
        continue;
      for (const ValueId output : graph_.nodes[id].outputs) remake_in_readers(output);
      take_as_storing_prologue(id);
    }
    return write();
  }

 private:
  NodeId end() const { return static_cast<NodeId>(graph_.nodes.size()); }

  bool joins_forward_images(const Node& node) const {
    const int64_t elements = graph_.type(node.outputs[0]).elements();
    const auto is_whole = [&](ValueId input) { return graph_.type(input).elements() == elements; };
    return node.origin.phase == Phase::kForward && std::ranges::count_if(node.inputs, is_whole) > 1;
  }

  void start(NodeId id, std::string algorithm) {
    const Node& node = graph_.nodes[id];
    Contraction op = Contraction::around(node.op, graph_.types(node.inputs));
    op.algorithm = std::move(algorithm);
    for (size_t i = 0; i < op.prologues.size(); ++i)
      op.prologues[i].loads[0].operand = graph_.root(node.inputs[i]);
    if (op.epilogue) op.epilogue->stores[0].access.operand = node.outputs[0];
    mergers_.emplace(id, Merger{&node, std::move(op), id});
    is_taken_[id] = true;
  }

  void take_epilogue(Merger& merger) {
    const ValueId result = merger.conv->outputs[0];
    const std::vector<NodeId>& readers = readers_[result];
    if (!merger.op.epilogue || readers.empty() || readers[0] == end() || is_taken_[readers[0]])
      return;
    const Node& loop = graph_.nodes[readers[0]];
    std::optional<LoopProgram> program = pixel_program(graph_, loop, graph_.type(result));
    if (!program || std::ranges::count(program->loads, result, &Access::operand) != 1) return;
    const auto load = std::ranges::find(program->loads, result, &Access::operand);
    if (!is_image(*load)) return;

    if (readers.size() > 1) {
      const auto value = std::ranges::find_if(program->body, [&](const Instruction& instruction) {
        return instruction.fn == ScalarFn::kLoad &&
               instruction.args[0] == load - program->loads.begin();
      });
      if (value == program->body.end()) return;
      program->stores.insert(program->stores.begin(),
                             {*load, static_cast<int>(value - program->body.begin())});
    }
    load->operand = kInner;
    merger.op.epilogue = std::move(program);
    merger.place = readers[0];
    merger.absorbed.push_back(&loop);
    is_taken_[readers[0]] = true;
  }

  struct Reading {
    LoopProgram* program;
    TensorType image;
  };

  // The prologue that reads the value, if the node is a convolution with just that use for it.
  std::optional<Reading> prologue_reading(NodeId reader, ValueId value) {
    const auto merger = mergers_.find(reader);
    if (merger == mergers_.end()) return std::nullopt;
    const std::vector<ValueId>& inputs = merger->second.conv->inputs;
    const auto root = std::bind_front(&Graph::root, &graph_);
    const size_t operand = std::ranges::find(inputs, value, root) - inputs.begin();
    std::vector<LoopProgram>& prologues = merger->second.op.prologues;
    if (std::ranges::count(inputs, value, root) != 1 || operand >= prologues.size())
      return std::nullopt;
    return Reading{&prologues[operand], graph_.type(inputs[operand])};
  }

  bool is_worth_remaking(const LoopProgram& program, const Node& loop, ValueId value) const {
    const int64_t images = std::ranges::count_if(program.loads, is_image);
    // Storing it costs those loads once, a read and a write of its memory, and a load by each
    // reader.
    const auto readers = std::ssize(readers_[value]);
    if (images * readers > images + 2 + readers ||
        std::ranges::any_of(program.body, is_expensive)) {
      return false;
    }
    // Saving it for a later phase must not turn into saving more.
    const NodeId last = readers_[value].back();
    const auto would_be_kept = [&](const Access& load) {
      return is_image(load) && readers_[load.operand].back() < last;
    };
    return graph_.nodes[last].origin.phase == loop.origin.phase ||
           std::ranges::count_if(program.loads, would_be_kept) <= 1;
  }

  void remake_in_readers(ValueId value) {
    const std::vector<NodeId>& readers = readers_[value];
    const auto has_prologue = [&](NodeId id) { return prologue_reading(id, value).has_value(); };
    if (readers.empty() || !std::ranges::all_of(readers, has_prologue)) return;
    const Node& loop = *graph_.producer(value);
    const TensorType image = prologue_reading(readers[0], value)->image;
    const auto has_those_channels = [&](NodeId id) {
      return prologue_reading(id, value)->image.dim(1) == image.dim(1);
    };
    const std::optional<LoopProgram> whole = pixel_program(graph_, loop, image);
    if (!whole || !stores_image(*whole, value) || !std::ranges::all_of(readers, has_those_channels))
      return;
    LoopProgram program = sliced(*whole, [&](ValueId kept) { return kept == value; });
    if (!is_worth_remaking(program, loop, value)) return;

    program.stores.at(0).access.operand = kInner;
    for (const NodeId reader : readers) {
      *prologue_reading(reader, value)->program = program;
      mergers_.at(reader).absorbed.push_back(&loop);
    }
    is_remade_[value] = true;
  }

  void take_as_storing_prologue(NodeId id) {
    const Node& loop = graph_.nodes[id];
    // Each reader of what the loop still stores, with the value that it reads.
    std::vector<std::pair<NodeId, ValueId>> uses;
    for (const ValueId output : loop.outputs) {
      if (is_remade_[output]) continue;
      for (const NodeId reader : readers_[output]) uses.emplace_back(reader, output);
    }
    if (uses.empty()) return;
    std::ranges::sort(uses);
    const auto [reader, value] = uses[0];
    const std::optional<Reading> reading = prologue_reading(reader, value);
    if (!reading) return;
    Merger& merger = mergers_.at(reader);
    if (!merger.op.epilogue || !has_storing_prologue(merger.op.algorithm) ||
        !reads_pixels_once({merger.op.conv, merger.op.conv_inputs}) ||
        (uses.size() > 1 && uses[1].first <= merger.place)) {
      return;
    }
    const std::optional<LoopProgram> whole = pixel_program(graph_, loop, reading->image);
    if (!whole || !whole->reductions.empty() || !stores_image(*whole, value)) return;
    LoopProgram* prologue = reading->program;

    *prologue = sliced(*whole, [&](ValueId kept) { return !is_remade_[kept]; });
    Store inner = *std::ranges::find(prologue->stores, value,
                                     [](const Store& store) { return store.access.operand; });
    inner.access.operand = kInner;
    prologue->stores.push_back(inner);
    merger.absorbed.push_back(&loop);
    is_taken_[id] = true;
  }

  void add(Rewriter& out, const Op& op, const OperandNumbers& operands,
           const Origin& origin) const {
    for (const ValueId input : operands.inputs) out.make_view(input);
    const std::vector<ValueId> outputs = out.add(op, out[operands.inputs], origin).outputs;
    for (size_t i = 0; i < outputs.size(); ++i) out.replace(operands.outputs[i], outputs[i]);
  }

  void write_convolution(Rewriter& out, Merger& merger) const {
    Contraction& op = merger.op;
    OperandNumbers operands;
    if (op.epilogue) {
      operands.renumber(*op.epilogue);
    } else {
      operands.output(merger.conv->outputs[0]);
    }
    for (LoopProgram& prologue : op.prologues) operands.renumber(prologue);
    for (int* operand : {&op.weight, &op.bias}) {
      if (*operand != Contraction::kAbsent)
        *operand = operands.input(merger.conv->inputs[*operand]);
    }
    op.outputs = graph_.types(operands.outputs);

    // The loops' time cannot be told from the arithmetic's, so all of it counts for the
    // convolution.
    merger.absorbed.insert(merger.absorbed.begin(), merger.conv);
    Origin origin = joint_origin(graph_, merger.absorbed);
    std::vector<OriginPart> parts = *origin.parts;
    for (size_t i = 1; i < parts.size(); ++i) parts[i].bytes = 0;
    origin.parts = std::make_shared<const std::vector<OriginPart>>(std::move(parts));
    add(out, op, operands, origin);
  }

  void write_rest_of_loop(Rewriter& out, const Node& loop) const {
    LoopProgram program =
        sliced(with_value_numbers(graph_, loop), [&](ValueId kept) { return !is_remade_[kept]; });
    OperandNumbers operands;
    operands.renumber(program);
    if (operands.outputs.empty()) return;
    add(out, Fused{std::move(program), graph_.types(operands.outputs)}, operands, loop.origin);
  }

  Graph write() {
    std::map<NodeId, Merger*> placed;
    for (auto& [id, merger] : mergers_) placed[merger.place] = &merger;
    Rewriter out(graph_);
    for (NodeId id = 0; id < end(); ++id) {
      const Node& node = graph_.nodes[id];
      if (const auto merger = placed.find(id); merger != placed.end()) {
        write_convolution(out, *merger->second);
      } else if (is_taken_[id] || node.is_view()) {
        continue;
      } else if (std::ranges::any_of(node.outputs,
                                     [&](ValueId v) -> bool { return is_remade_[v]; })) {
        write_rest_of_loop(out, node);
      } else {
        for (const ValueId input : node.inputs) out.make_view(input);
        out.copy(node);
      }
    }
    for (const ValueId result : graph_.results()) out.make_view(result);
    return std::move(out).finish();
  }

  const Graph& graph_;
  bool spares_memory_;
  // For each root, in order. A result is read at `end()`.
  std::vector<std::vector<NodeId>> readers_;
  std::map<NodeId, Merger> mergers_;
  // The nodes that are now part of a merger.
  std::vector<bool> is_taken_;
  std::vector<bool> is_remade_;
};

}  // namespace

Graph fuse_convolutions(const Graph& graph, const ConvAlgorithms& algorithm_of,
                        bool spares_memory) {
  return ConvolutionFuser(graph, algorithm_of, spares_memory).run();
}

}  // namespace tandem
