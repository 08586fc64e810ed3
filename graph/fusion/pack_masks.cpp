#include <algorithm>
#include <map>

#include "graph/fusion/fusion.h"
#include "graph/ir/rewriter.h"
#include "ops/cpu/tiled_loop.h"
#include "ops/defs/fused.h"
#include "ops/loops/nest.h"
#include "runtime/backend.h"

namespace tandem {
namespace {

bool only_asks_if_zero(const LoopProgram& program, int load) {
  const std::vector<Instruction>& body = program.body;
  const auto is_load = [&](int id) {
    return body[id].fn == ScalarFn::kLoad && body[id].args[0] == load;
  };
  const auto reads_it_otherwise = [&](const Instruction& user) {
    const bool asks = user.fn == ScalarFn::kEqual && body[user.args[1]].fn == ScalarFn::kConstant &&
                      body[user.args[1]].constant == Number(0);
    return !asks && std::any_of(user.args.begin(), user.args.begin() + arity(user.fn), is_load);
  };
  return std::ranges::none_of(body, reads_it_otherwise) &&
         std::ranges::none_of(program.stores, is_load, &Store::value) &&
         std::ranges::none_of(program.reductions, is_load, &Reduction::value);
}

// A GPU's thread takes eight neighbouring columns, and a CPU's vector sixteen. They must be whole
// bytes of the mask.
bool walks_whole_bytes(const Graph& graph, const LoopNest& nest, const NestedAccess& access) {
  if (access.column_stride != 1) return false;
  return target_of(graph.device).reads_masks_by_vectors
             ? is_vectorised(nest) && nest.columns % kReductionLanes == 0
             : nest.columns % 8 == 0;
}

// The store that makes a value, if its fused op can also store the value's mask.
const Store* maskable_store(const Graph& graph, ValueId value) {
  const Node* node = graph.producer(value);
  const auto* fused = node != nullptr ? node->op.get_if<Fused>() : nullptr;
  if (fused == nullptr || !is_single_or_half(graph.type(value).dtype())) return nullptr;
  const LoopNest nest(fused->program);
  if (nest.loads.size() + 2 * nest.stores.size() > LoopProgram::kMaxAccesses) return nullptr;
  for (size_t i = 0; i < nest.stores.size(); ++i) {
    const NestedAccess& access = nest.stores[i].access;
    if (node->outputs[access.operand] == value && walks_whole_bytes(graph, nest, access)) {
      return &fused->program.stores[i];
    }
  }
  return nullptr;
}

// The numbers of the node's loads that a mask can serve.
std::vector<int> masked_loads(const Graph& graph, const Node& node) {
  const auto* fused = node.op.get_if<Fused>();
  if (fused == nullptr) return {};
  const LoopProgram& program = fused->program;
  const LoopNest nest(program);
  std::vector<int> loads;
  for (int i = 0; i < program.loads.size(); ++i) {
    const int operand = program.loads[i].operand;
    if (std::ranges::count(program.loads, operand, &Access::operand) == 1 &&
        only_asks_if_zero(program, i) && walks_whole_bytes(graph, nest, nest.loads[i]) &&
        maskable_store(graph, node.inputs[operand]) != nullptr) {
      loads.push_back(i);
    }
  }
  return loads;
}

void add_mask_store(Fused& fused, Store store, int64_t elements) {
  // The store rounds, perhaps to zero.
  if (const std::optional<ScalarFn> rounding = rounding_to(store.access.dtype)) {
    fused.program.body.push_back({*rounding, {store.value}});
    store.value = static_cast<int>(fused.program.body.size()) - 1;
  }
  store.access = {static_cast<int>(fused.outputs.size()), DType::kU8, store.access.strides, true};
  fused.program.stores.push_back(store);
  fused.outputs.emplace_back(DType::kU8, Shape{elements / 8});
}

}  // namespace

Graph pack_masks(const Graph& graph) {
  std::vector<std::vector<int>> loads;
  std::vector<bool> needs_mask(graph.values.size());
  for (const Node& node : graph.nodes) {
    for (const int load : loads.emplace_back(masked_loads(graph, node))) {
      needs_mask[node.inputs[node.op.get<Fused>().program.loads[load].operand]] = true;
    }
  }

  Rewriter out(graph);
  std::map<ValueId, ValueId> masks;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    std::vector<ValueId> masked;
    std::ranges::copy_if(node.outputs, std::back_inserter(masked),
                         [&](ValueId v) -> bool { return needs_mask[v]; });
    if (masked.empty() && loads[id].empty()) {
      out.copy(node);
      continue;
    }
    Fused fused = node.op.get<Fused>();
    std::vector<ValueId> inputs = out[node.inputs];
    for (const int number : loads[id]) {
      Access& load = fused.program.loads[number];
      inputs[load.operand] = masks.at(node.inputs[load.operand]);
      load = {load.operand, DType::kU8, load.strides, true};
    }
    for (const ValueId value : masked) {
      add_mask_store(fused, *maskable_store(graph, value), graph.type(value).elements());
    }
    const std::vector<ValueId> outputs = out.add(std::move(fused), inputs, node.origin).outputs;
    for (size_t i = 0; i < node.outputs.size(); ++i) out.replace(node.outputs[i], outputs[i]);
    for (size_t i = 0; i < masked.size(); ++i) masks[masked[i]] = outputs[node.outputs.size() + i];
  }
  return std::move(out).finish();
}

}  // namespace tandem
