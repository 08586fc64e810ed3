#include "graph/saving/quantize.h"

#include <cmath>

#include "graph/fusion/pixel_programs.h"
#include "graph/ir/rewriter.h"
#include "graph/saving/terms.h"
#include "ops/core/tensor_impl.h"
#include "ops/defs/contraction.h"
#include "ops/defs/fused.h"
#include "ops/defs/quantize.h"
#include "ops/loops/prune.h"

namespace tandem {
namespace {

// The mean square of evenly spaced runs, which is enough to tell layers apart and costs no pass.
Fused sampled_mean_square(const TensorType& type) {
  constexpr int64_t kRuns = 64;
  constexpr int64_t kRunLength = 512;
  const int64_t stride =
      (type.elements() - kRunLength) / (kRuns - 1) / Coding::kColumnStep * Coding::kColumnStep;
  const bool samples = stride > 4 * kRunLength;
  LoopProgram program{.extents = samples ? Shape{kRuns, type.elements() - (kRuns - 1) * stride}
                                         : Shape{type.elements()},
                      .loads = {{0, type.dtype(), samples ? Shape{stride, 1} : Shape{1}}},
                      .body = {{ScalarFn::kLoad}, {ScalarFn::kMul, {0, 0}}}};
  program.reductions.push_back(
      {{0, DType::kF32, Shape(program.extents.size())}, 1, Reducer::kMean});
  return {std::move(program), {{DType::kF32, {}}}};
}

class Quantizer {
 public:
  Quantizer(const Graph& graph, const StepOutline& outline, double share,
            const MemoryOptions& options)
      : graph_(graph),
        outline_(outline),
        options_(options),
        shares_pool_(options.allocation == BitAllocation::kByLayer),
        terms_(find_terms(graph, outline, share)),
        out_(graph) {
    for (int group = 0; group < terms_.groups.size(); ++group)
      order_.emplace(terms_.groups[group].after, group);
    open_accounts();
    if (accounts_.empty()) return;
    const auto words =
        static_cast<int64_t>(accounts_.size() * sizeof(CodingControls) / sizeof(int64_t));
    controls_ = new_state({DType::kI64, {words}}, "controls");
  }

  QuantizedGraph run() && {
    if (shares_pool_) choose_gradients();
    auto next = order_.begin();
    for (NodeId id = 0; id < graph_.nodes.size(); ++id) {
      const auto reader = terms_.readers.find(id);
      reader == terms_.readers.end() ? out_.copy(graph_.nodes[id])
                                     : write_reader(id, reader->second);
      for (; next != order_.end() && next->first == id; ++next) write_group(next->second);
    }
    Graph graph = std::move(out_).finish();
    for (Capture& capture : graph.captures) {
      if (updates_.contains(capture.value)) capture.update = updates_.at(capture.value);
    }
    if (accounts_.empty()) return {std::move(graph)};
    return {std::move(graph),
            std::make_shared<BitLedger>(std::move(accounts_), controls_, options_)};
  }

 private:
  struct Stored {
    // None for a mask.
    int account = kNone;
    // Its pool, or the mask.
    ValueId value = kNone;
  };

  Tensor new_state(const TensorType& type, std::string_view name) const {
    Tensor state =
        allocate_tensor(type, graph_.device, {fmt::format("quantizer:{}", name), Role::kOther});
    graph_.device.backend().stream().fill(buffer_of(state)->data(), 0, type.bytes());
    return state;
  }

  Tensor keep_for_host(ValueId value) {
    const Tensor state = new_state(out_.graph().type(value), "reading");
    updates_[out_.value(state)] = value;
    return state;
  }

  // A pool has the headers of its matrices, and then their planes.
  void open_accounts() {
    size_t first = 0;
    int64_t bytes = 0;
    const auto close_pool = [&] {
      if (first == accounts_.size()) return;
      accounts_[first].follows = false;
      accounts_[first].offset = bytes;
      for (size_t i = first; i < accounts_.size(); ++i)
        bytes += accounts_[i].planes * accounts_[i].coding.plane_bytes();
      pool_bytes_[static_cast<int>(std::exchange(first, accounts_.size()))] =
          std::exchange(bytes, 0);
    };
    for (const auto& [after, group] : order_) {
      const std::vector<Store>& stores = terms_.groups[group].program.stores;
      for (int store = 0; store < stores.size(); ++store) {
        if (stores[store].access.is_packed) continue;
        Coding coding = terms_.groups[group].shape;
        const auto planes =
            static_cast<int64_t>(options_.mean_bits * static_cast<double>(coding.samples));
        coding.header = bytes;
        coding.usual_bytes = coding.end_of_header() - bytes + planes * coding.plane_bytes();
        bytes = coding.end_of_header();
        stored_[{group, store}].account = static_cast<int>(accounts_.size());
        accounts_.push_back({.coding = coding, .follows = true, .planes = planes});
      }
      if (!shares_pool_) close_pool();
    }
    close_pool();
  }

  // An account's sensitivity is read at the reader that multiplies it most.
  void choose_gradients() {
    std::map<int, NodeId> best;
    for (const auto& [id, reader] : terms_.readers) {
      const Node& node = graph_.nodes[id];
      if (gradient_into(node) == kNone) continue;
      const auto* conv = node.op.get_if<Contraction>();
      const auto all_products =
          static_cast<double>(
              node.op.cost(graph_.types(node.inputs), graph_.types(node.outputs)).flops) /
          2;
      const auto meet = [&](TermId term, bool is_factor) {
        const int number = stored_[term].account;
        if (number == kNone) return;
        BitLedger::Account& account = accounts_[number];
        const double products =
            is_factor ? all_products : static_cast<double>(account.coding.elements());
        if (products < account.products) return;
        account.products = products;
        best[number] = id;
      };
      for (const auto& [input, term] : reader.inputs) meet(term, true);
      for (size_t i = 0; i < reader.programs.size(); ++i) {
        // The second image of a weight's gradient is the convolution's input.
        for (const auto& [instruction, use] : reader.programs[i])
          meet(use.term, conv != nullptr && !conv->epilogue && i == 1);
      }
    }
    for (const auto& [account, id] : best) read_at_[id].push_back(account);
  }

  ValueId gradient_into(const Node& node) const {
    ValueId largest = kNone;
    for (const ValueId input : node.inputs) {
      const ValueId root = graph_.root(input);
      const TensorType& type = graph_.type(root);
      if (outline_.is_early(root) || graph_.producer(root)->origin.phase != Phase::kBackward ||
          !is_single_or_half(type.dtype()))
        continue;
      if (type.elements() > (largest == kNone ? 1 : graph_.type(largest).elements()))
        largest = root;
    }
    return largest;
  }

  void write_group(int number) {
    const TermGroup& group = terms_.groups[number];
    const Origin& maker = graph_.nodes[group.after].origin;
    const Origin origin{maker.layer,
                        outline_.turn > group.after ? Phase::kForward : Phase::kRecompute};
    Quantize op{.program = group.program};
    std::vector<Stored*> matrices;
    for (int i = 0; i < op.program.stores.size(); ++i) {
      if (Stored& stored = stored_[{number, i}]; stored.account != kNone)
        matrices.push_back(&stored);
    }

    OperandNumbers operands;
    if (!matrices.empty()) {
      op.first_control = matrices[0]->account;
      if (const auto bytes = pool_bytes_.find(op.first_control); bytes != pool_bytes_.end()) {
        pool_ = out_.add(ReservePool{bytes->second}, {},
                         {shares_pool_ ? "quantizer" : origin.layer, origin.phase})
                    .outputs[0];
      }
      operands.inputs = {pool_, out_.value(controls_)};
      op.outputs.emplace_back(DType::kF32, Shape{std::ssize(matrices)});
      if (options_.allocation != BitAllocation::kEven) op.most_bits = options_.most_bits;
      for (const Stored* matrix : matrices) op.codings.push_back(accounts_[matrix->account].coding);
    }
    for (Access& load : op.program.loads) load.operand = operands.input(out_[load.operand]);
    for (auto& [access, value] : op.program.stores) {
      if (!access.is_packed) continue;
      access.operand = static_cast<int>(op.outputs.size());
      op.outputs.emplace_back(DType::kU8, Shape{group.shape.elements() / 8});
    }
    const std::vector<ValueId> outputs =
        out_.add(matrices.empty() ? Op(Fused{op.program, op.outputs}) : Op(op), operands.inputs,
                 origin)
            .outputs;

    for (int i = 0; i < op.program.stores.size(); ++i) {
      const Access& store = op.program.stores[i].access;
      stored_[{number, i}].value = store.is_packed ? outputs[store.operand] : pool_;
    }
    if (!shares_pool_ || matrices.empty()) return;
    const Tensor ranges = keep_for_host(outputs[0]);
    for (int i = 0; i < matrices.size(); ++i) {
      accounts_[op.first_control + i].ranges = ranges;
      accounts_[op.first_control + i].index = i;
    }
  }

  // Its operand is a value of the new graph.
  Access load_of(TermId term, Shape strides) const {
    const auto& [account, value] = stored_.at(term);
    if (account == kNone) return {value, DType::kU8, std::move(strides), true};
    return {value, DType::kF32, std::move(strides), false, accounts_[account].coding};
  }

  ValueId unpack(TermId term, const TensorType& type, const Origin& origin) {
    Access load = load_of(term, {1});
    const ValueId pool = std::exchange(load.operand, 0);
    const LoopProgram copy{
        {type.elements()}, {load}, {{ScalarFn::kLoad}}, {{{0, type.dtype(), {1}}}}};
    return out_.add(Fused{copy, {type}}, {pool}, {origin.layer, origin.phase}).outputs[0];
  }

  // The stores keep the numbers of the node's outputs.
  void load_terms(LoopProgram& program, const Node& node,
                  const std::map<int, TermReader::Use>& uses, OperandNumbers& operands) const {
    for (Access& load : program.loads) {
      if (load.operand != kInnerOperand) load.operand = out_[node.inputs[load.operand]];
    }
    for (const auto& [instruction, use] : uses) {
      program.body[instruction] = {ScalarFn::kLoad,
                                   {static_cast<int>(program.loads.size())},
                                   program.body[instruction].type};
      program.loads.push_back(load_of(use.term, use.strides));
    }
    drop_unused_instructions(program);
    drop_unused_loads(program);
    for (Access& load : program.loads) load.operand = operands.input(load.operand);
  }

  void write_reader(NodeId id, const TermReader& reader) {
    const Node& node = graph_.nodes[id];
    if (read_at_.contains(id)) read_gradient(node, read_at_.at(id));
    OperandNumbers operands;
    if (const auto* conv = node.op.get_if<Contraction>()) {
      Contraction op = *conv;
      auto uses = reader.programs.begin();
      for (LoopProgram* program : op.programs()) load_terms(*program, node, *uses++, operands);
      for (int* operand : {&op.weight, &op.bias}) {
        if (*operand != Contraction::kAbsent)
          *operand = operands.input(out_[node.inputs[*operand]]);
      }
      return out_.emit(node, op, operands.inputs);
    }
    if (node.op.is_loop()) {
      const Types outputs = graph_.types(node.outputs);
      Fused op{node.op.program(graph_.types(node.inputs), outputs), outputs};
      load_terms(op.program, node, reader.programs[0], operands);
      return out_.emit(node, op, operands.inputs);
    }
    std::vector<ValueId> inputs = out_[node.inputs];
    for (const auto& [input, term] : reader.inputs)
      inputs[input] = unpack(term, graph_.type(node.inputs[input]), node.origin);
    out_.emit(node, node.op, std::move(inputs));
  }

  void read_gradient(const Node& reader, const std::vector<int>& accounts) {
    const ValueId gradient = gradient_into(reader);
    Tensor& reading = readings_[gradient];
    if (!reading.defined()) {
      const Origin origin{reader.origin.layer, reader.origin.phase};
      reading = keep_for_host(
          out_.add(sampled_mean_square(graph_.type(gradient)), {out_[gradient]}, origin)
              .outputs[0]);
    }
    for (const int account : accounts) accounts_[account].gradient = reading;
  }

  const Graph& graph_;
  const StepOutline& outline_;
  const MemoryOptions& options_;
  bool shares_pool_;
  Terms terms_;
  Rewriter out_;
  // The groups, by the node that they follow.
  std::multimap<NodeId, int> order_;
  std::vector<BitLedger::Account> accounts_;
  // By the first account in each pool.
  std::map<int, int64_t> pool_bytes_;
  std::map<TermId, Stored> stored_;
  std::map<NodeId, std::vector<int>> read_at_;
  std::map<ValueId, Tensor> readings_;
  // For the new captures.
  std::map<ValueId, ValueId> updates_;
  Tensor controls_;
  ValueId pool_ = kNone;
};

}  // namespace

QuantizedGraph quantize_saved_values(const Graph& graph, const StepOutline& outline, double share,
                                     const MemoryOptions& options) {
  return Quantizer(graph, outline, share, options).run();
}

}  // namespace tandem
