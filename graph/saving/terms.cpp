#include "graph/saving/terms.h"

#include <set>

#include "graph/fusion/pixel_programs.h"
#include "ops/cpu/tiled_loop.h"
#include "ops/defs/contraction.h"
#include "ops/defs/fused.h"
#include "ops/loops/prune.h"

namespace tandem {
namespace {

// With fewer rows than this, the bounds of the groups would take more than two bits for a value.
constexpr int64_t kLeastRows = 16;

std::optional<Coding> shape_of(const TensorType& type) {
  if (!is_single_or_half(type.dtype()) || type.rank() < 2) return std::nullopt;
  int64_t columns = 1;
  for (int axis = 1; axis < type.rank(); ++axis) {
    if (type.strides()[axis] == 1) columns = std::max(columns, type.dim(axis));
  }
  if (columns % Coding::kColumnStep != 0 || type.elements() / columns < kLeastRows)
    return std::nullopt;
  return Coding{type.dim(0), type.elements() / columns / type.dim(0), columns};
}

class TermFinder {
 public:
  TermFinder(const Graph& graph, const StepOutline& outline, double share)
      : graph_(graph), outline_(outline), is_chosen_(graph.values.size()) {
    // A weight's cast is saved too, but is no activation.
    std::vector<bool> is_activation(graph.values.size());
    for (const ValueId input : graph.inputs) is_activation[input] = true;
    std::vector<ValueId> candidates;
    int64_t total = 0;
    for (const Node& node : graph.nodes) {
      if (std::ranges::none_of(node.inputs, [&](ValueId v) -> bool { return is_activation[v]; }))
        continue;
      for (const ValueId output : node.outputs) {
        is_activation[output] = true;
        if (!is_candidate(output)) continue;
        candidates.push_back(output);
        total += outline.bytes[output];
      }
    }
    int64_t chosen = 0;
    for (const ValueId value : candidates) {
      is_chosen_[value] = static_cast<double>(chosen) < share * static_cast<double>(total);
      chosen += outline.bytes[value];
    }
  }

  // A value stays exact if any reader cannot do without it, which changes the others' terms.
  Terms run() && {
    do {
      terms_ = {};
      builders_.clear();
      open_groups_.clear();
      has_refused_ = false;
      for (NodeId id = outline_.turn; id < graph_.nodes.size(); ++id) {
        if (is_backward(id)) add_reader(id);
      }
    } while (has_refused_);
    for (size_t i = 0; i < builders_.size(); ++i)
      terms_.groups[i].program.body = builders_[i].body();
    return std::move(terms_);
  }

 private:
  bool is_backward(NodeId id) const {
    return id >= outline_.turn && graph_.nodes[id].origin.phase == Phase::kBackward &&
           !graph_.nodes[id].is_view();
  }
  // Whether it is there before any gradient is.
  bool is_known(ValueId root) const {
    return outline_.is_early(root) || graph_.producer(root)->origin.phase == Phase::kRecompute;
  }

  bool is_candidate(ValueId value) const {
    const std::vector<NodeId>& readers = outline_.readers[value];
    // One that a later clone reads is a checkpoint.
    const auto needs_it_late = [&](NodeId id) { return id >= outline_.turn && !is_backward(id); };
    return outline_.is_large(value) && is_known(value) && shape_of(graph_.type(value)) &&
           std::ranges::any_of(readers, [&](NodeId id) { return is_backward(id); }) &&
           (!outline_.is_early(value) || std::ranges::none_of(readers, needs_it_late));
  }

  void add_reader(NodeId id) {
    const Node& node = graph_.nodes[id];
    if (std::ranges::none_of(node.inputs,
                             [&](ValueId v) -> bool { return is_chosen_[graph_.root(v)]; }))
      return;
    if (read_terms(node, terms_.readers[id])) return;
    for (const ValueId input : node.inputs) is_chosen_[graph_.root(input)] = false;
    has_refused_ = true;
  }

  bool read_terms(const Node& node, TermReader& reader) {
    // The loss may share a kernel with its gradient.
    const auto is_forward = [&](ValueId output) {
      const ValueTag& tag = graph_.values[output].tag;
      return tag.call >= 0 && tag.origin.phase == Phase::kForward;
    };
    if (std::ranges::any_of(node.outputs, is_forward) || node.op.get_if<FusedBatch>() != nullptr)
      return false;

    const auto* conv = node.op.get_if<Contraction>();
    if (conv != nullptr && conv->weight != Contraction::kAbsent &&
        is_chosen_[graph_.root(node.inputs[conv->weight])])
      return false;
    for (const LoopProgram& program : programs_of(graph_, node)) {
      if (!read_program(program, conv != nullptr, reader.programs.emplace_back())) return false;
    }
    for (int i = 0; reader.programs.empty() && i < node.inputs.size(); ++i) {
      const ValueId root = graph_.root(node.inputs[i]);
      if (!is_chosen_[root]) continue;
      const Coding shape = *shape_of(graph_.type(root));
      const Access whole{root, graph_.type(root).dtype(), {shape.columns, 1}};
      reader.inputs[i] =
          add_term({{shape.rows(), shape.columns}, {whole}, {{ScalarFn::kLoad}}, {{}}}, shape);
    }
    return true;
  }

  // For each instruction that starts a term, the number of a load of a chosen value under it.
  std::map<int, int> term_roots(const LoopProgram& program) const {
    std::vector<bool> known(program.body.size(), true);
    std::vector<int> load_under(program.body.size(), kNone);
    std::map<int, int> roots;
    const auto note = [&](int id) {
      // A bool takes one bit, and stays exact.
      const Instruction& made = program.body[id];
      if (made.fn == ScalarFn::kConvert && program.body[made.args[0]].type == DType::kBool)
        id = made.args[0];
      if (known[id] && load_under[id] != kNone) roots[id] = load_under[id];
    };
    for (size_t id = 0; id < program.body.size(); ++id) {
      const auto& [fn, args, type, constant] = program.body[id];
      if (fn == ScalarFn::kLoad) {
        const int operand = program.loads[args[0]].operand;
        known[id] = operand != kInnerOperand && is_known(graph_.root(operand));
        if (known[id] && is_chosen_[graph_.root(operand)]) load_under[id] = args[0];
      }
      const std::span operands(args.data(), arity(fn));
      for (const int arg : operands) {
        known[id] = known[id] && known[arg];
        load_under[id] = std::max(load_under[id], load_under[arg]);
      }
      if (!known[id]) std::ranges::for_each(operands, note);
    }
    for (const Store& store : program.stores) note(store.value);
    for (const Reduction& reduction : program.reductions) note(reduction.value);
    return roots;
  }

  bool read_program(const LoopProgram& program, bool is_in_convolution,
                    std::map<int, TermReader::Use>& uses) {
    const std::map<int, int> roots = term_roots(program);
    if (program.loads.size() + program.stores.size() + roots.size() >= LoopProgram::kMaxAccesses)
      return false;
    for (const auto& [id, load] : roots) {
      // An index that is nearly right picks another entry.
      if (const DType type = program.body[id].type; type != DType::kF32 && type != DType::kBool)
        return false;
      const Access& lead = program.loads[load];
      const Coding shape = *shape_of(graph_.type(graph_.root(lead.operand)));
      if (program.points() != shape.elements()) return false;
      if (is_in_convolution) {
        if (program.extents[1] != shape.columns) return false;
      } else {
        const LoopNest nest(program);
        if (nest.loads[load].column_stride != 1 || !is_vectorised(nest) ||
            nest.columns % Coding::kColumnStep != 0)
          return false;
      }
      LoopProgram part{program.extents, program.loads, program.body, {{lead, id}}};
      drop_unused_instructions(part);
      drop_unused_loads(part);
      const std::optional<LoopProgram> matrix =
          as_matrix(std::move(part), lead.strides, shape.columns);
      if (!matrix) return false;
      uses[id] = {add_term(*matrix, shape), lead.strides};
    }
    return true;
  }

  int group_for(const LoopProgram& term, const Coding& shape) {
    std::set<int64_t> key{-shape.columns};
    for (const Access& load : term.loads) {
      if (load.strides[0] != 0) key.insert(graph_.root(load.operand));
    }
    const auto has_room = [&](int group) {
      const LoopProgram& program = terms_.groups[group].program;
      return program.loads.size() + program.stores.size() + term.loads.size() <
                 LoopProgram::kMaxAccesses &&
             builders_[group].body().size() + term.body.size() <= LoopProgram::kMaxInstructions;
    };
    if (const auto open = open_groups_.find(key);
        open != open_groups_.end() && has_room(open->second))
      return open->second;
    terms_.groups.push_back({{term.extents}, shape});
    builders_.emplace_back();
    return open_groups_[key] = static_cast<int>(builders_.size()) - 1;
  }

  // The builder finds a term that it has already.
  TermId add_term(const LoopProgram& term, const Coding& shape) {
    const int number = group_for(term, shape);
    TermGroup& group = terms_.groups[number];
    std::vector<Access>& loads = group.program.loads;
    std::vector<int> ids;
    for (Instruction instruction : term.body) {
      for (int i = 0; i < arity(instruction.fn); ++i)
        instruction.args[i] = ids[instruction.args[i]];
      if (instruction.fn != ScalarFn::kLoad) {
        ids.push_back(builders_[number].add(instruction).id);
        continue;
      }
      Access load = term.loads[instruction.args[0]];
      load.operand = graph_.root(load.operand);
      group.after = std::max(group.after, outline_.made[load.operand]);
      const auto place = static_cast<int>(std::ranges::find(loads, load) - loads.begin());
      if (place == loads.size()) loads.push_back(load);
      ids.push_back(builders_[number].load(place, load.dtype, instruction.type).id);
    }
    std::vector<Store>& stores = group.program.stores;
    const int value = ids[term.stores[0].value];
    const auto place =
        static_cast<int>(std::ranges::find(stores, value, &Store::value) - stores.begin());
    const bool is_mask = term.body[term.stores[0].value].type == DType::kBool;
    if (place == stores.size()) {
      stores.push_back(
          {{kInnerOperand, is_mask ? DType::kU8 : DType::kF32, {shape.columns, 1}, is_mask},
           value});
    }
    return {number, place};
  }

  const Graph& graph_;
  const StepOutline& outline_;
  std::vector<bool> is_chosen_;
  Terms terms_;
  // One for each group.
  std::vector<ScalarBuilder> builders_;
  // By their columns, negated, and the large values that they read.
  std::map<std::set<int64_t>, int> open_groups_;
  bool has_refused_ = false;
};

}  // namespace

std::vector<LoopProgram> programs_of(const Graph& graph, const Node& node) {
  if (node.op.is_loop()) return {with_value_numbers(graph, node)};
  std::vector<LoopProgram> programs;
  if (const auto* conv = node.op.get_if<Contraction>()) {
    for (const LoopProgram& prologue : conv->prologues)
      programs.push_back(with_value_numbers(prologue, node));
    if (conv->epilogue) programs.push_back(with_value_numbers(*conv->epilogue, node));
  }
  return programs;
}

Terms find_terms(const Graph& graph, const StepOutline& outline, double share) {
  return TermFinder(graph, outline, share).run();
}

}  // namespace tandem
