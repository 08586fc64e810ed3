#include "graph/run/operands.h"

#include "graph/memory/census.h"
#include "ops/core/storage.h"

namespace tandem {
namespace {

using Area = Place::Area;

bool overlap(const Buffer& a, const Buffer& b) {
  return std::less()(a.data(), b.data() + b.bytes()) && std::less()(b.data(), a.data() + a.bytes());
}

}  // namespace

size_t count_operands(const Graph& graph) {
  return 1 + graph.inputs.size() + graph.captures.size() + graph.outputs.size();
}

size_t operand_at(const Graph& graph, const Place& place) {
  size_t number = 1 + place.index;
  if (place.area != Area::kInput) number += graph.inputs.size();
  if (place.area == Area::kOutput) number += graph.captures.size();
  return number;
}

Share::Share(const Graph& graph, const MemoryPlan& plan, bool is_second_half)
    : is_second_half(is_second_half),
      end_node(static_cast<NodeId>(graph.nodes.size())),
      end_output(graph.outputs.size()),
      is_used(count_operands(graph)),
      is_written(is_used.size()) {
  if (const std::optional<Cut>& cut = graph.cut) {
    (is_second_half ? first_node : end_node) = cut->node;
    (is_second_half ? first_output : end_output) = cut->outputs;
    if (is_second_half) first_input = cut->inputs;
  }
  const auto note = [&](const std::vector<ValueId>& values, bool writes) {
    for (const ValueId value : values) {
      if (plan.places[value].area == Area::kArena) continue;
      const size_t operand = operand_at(graph, plan.places[value]);
      is_used[operand] = true;
      if (writes) is_written[operand] = true;
    }
  };
  for (NodeId id = first_node; id < end_node; ++id) {
    if (graph.nodes[id].is_view()) continue;
    note(graph.nodes[id].inputs, false);
    note(graph.nodes[id].outputs, true);
  }
  is_used[0] = plan.frame_bytes > 0;
}

std::shared_ptr<Buffer>& OperandBinder::at(Area area, size_t index) {
  return operands_[operand_at(graph_, {area, static_cast<int64_t>(index)})];
}

// Whatever is held first counts as shared when a tensor is to be written, and keeps its values.
void OperandBinder::bind(TensorSpan inputs, TensorSpan destinations) {
  for (size_t i = 0; i < inputs.size(); ++i)
    at(Area::kInput, share_.first_input + i) = dense_values(inputs[i]);
  for (size_t i = 0; i < graph_.captures.size(); ++i) {
    const Tensor& tensor = graph_.captures[i].tensor;
    std::shared_ptr<Buffer>& operand = at(Area::kCapture, i);
    if (share_.is_written[&operand - operands_.data()]) {
      operand = values_to_write(tensor);
    } else if (!share_.is_second_half) {
      operand = dense_values(tensor);
    }
  }
  results_.resize(share_.end_output - share_.first_output);
  for (size_t i = 0; i < results_.size(); ++i) {
    const size_t output = share_.first_output + i;
    std::shared_ptr<Buffer> memory;
    if (!destinations.empty()) memory = memory_of_destination(output, destinations[i]);
    if (memory) results_[i] = destinations[i];
    if (!memory) memory = memory_of_donor(output, inputs);
    at(Area::kOutput, output) = memory ? memory : own_memory(output);
  }
}

std::shared_ptr<Buffer> OperandBinder::memory_of_destination(size_t output,
                                                             const Tensor& destination) {
  if (destination.type() != graph_.type(graph_.outputs[output])) return nullptr;
  const Buffer& target = *buffer_of(destination);
  const auto is_in_the_way = [&](const auto& other) { return other && overlap(*other, target); };
  if (std::ranges::any_of(operands_, is_in_the_way)) return nullptr;
  return values_to_write(destination);
}

std::shared_ptr<Buffer> OperandBinder::memory_of_donor(size_t output, TensorSpan inputs) {
  const int donor = plan_.donors[output];
  if (donor == kNone) return nullptr;
  const TensorImpl& input = *inputs[donor].impl();
  const std::shared_ptr<Buffer>& memory = at(Area::kInput, donor);
  const bool is_shared = memory.use_count() > (memory == input.buffer ? 2 : 1);
  const bool is_ours = !memory->is_borrowed() || (input.loan && input.loan->is_writable);
  return is_ours && !is_shared ? memory : nullptr;
}

std::shared_ptr<Buffer> OperandBinder::own_memory(size_t output) {
  std::shared_ptr<Buffer>& spare = spare_[output];
  if (spare.use_count() == 1) return spare;
  const ValueId value = graph_.outputs[output];
  auto memory =
      std::make_shared<Buffer>(graph_.device, graph_.type(value).bytes(), label_of(graph_, value));
  // One that stays here could not be donated in its turn. And the steps for other shapes would each
  // keep their own gradients of the same weights.
  if (plan_.donors[output] == kNone && !graph_.cut) spare = memory;
  return memory;
}

Tensors OperandBinder::finish() {
  for (size_t i = 0; i < graph_.captures.size(); ++i) {
    const std::shared_ptr<Buffer>& operand = at(Area::kCapture, i);
    if (share_.is_written[&operand - operands_.data()])
      finish_write(graph_.captures[i].tensor, *operand);
  }
  for (size_t i = 0; i < results_.size(); ++i) {
    const size_t output = share_.first_output + i;
    const std::shared_ptr<Buffer>& memory = at(Area::kOutput, output);
    if (!results_[i].defined())
      results_[i] = make_tensor({graph_.type(graph_.outputs[output]), graph_.device, memory});
    finish_write(results_[i], *memory);
  }
  return std::move(results_);
}

}  // namespace tandem
