#include "integration/imported/model.h"

#include <algorithm>

#include "graph/tracer.h"
#include "integration/imported/input_shapes.h"
#include "integration/training/weights.h"
#include "ops/tensor_impl.h"

namespace tandem::imported {
namespace {

std::vector<Shape> shapes_of(const Values& values) {
  std::vector<Shape> shapes;
  for (const Value& value : values) shapes.push_back(value.shape());
  return shapes;
}

// After 2^24 calls an f32 could count no further, so it starts again.
void advance(Tensor& draw) {
  const NoGrad no_grad;
  const Tensor next = draw + 1;
  draw.assign(next * greater(next, draw));
}

bool drops_out(const Node& node, int opset) {
  return node.op == "Dropout" && (opset < 12 || node.input(2) != kAbsent);
}

}  // namespace

Model::Model(std::shared_ptr<const Network> network, const Options& options)
    : network_(std::move(network)),
      surroundings_{.device = options.device,
                    .updates_statistics = options.updates_statistics,
                    .seed = options.seed},
      weights_(network_->names.size()) {
  for (const auto& [value, array, role, is_filter] : network_->weights) {
    if (role == Weight::Role::kConstant) {
      weights_[value] = Value::constant(array);
      continue;
    }
    throw_if_interrupted();
    Tensor tensor = options.has_values ? array.tensor(options.device)
                                       : full({DType::kF32, array.shape}, 0, options.device);
    if (is_filter) tensor = to_layout(tensor, Layout::kChannelsLast);
    const std::string& name = network_->names[value];
    label_tensor(tensor, {name, Role::kWeights});
    if (role == Weight::Role::kParameter) tensor.require_grad();
    (role == Weight::Role::kParameter ? parameters_ : buffers_).push_back({name, tensor});
    weights_[value] = {tensor, array.type};
  }
  if (std::ranges::any_of(network_->nodes,
                          [&](const Node& node) { return drops_out(node, network_->opset); })) {
    surroundings_.draw = full({}, 0, options.device);
    buffers_.push_back({std::string(kDropoutDraws), surroundings_.draw});
  }
}

Values Model::operator()(const Values& inputs, Purpose purpose) {
  Replay& replay = replay_for(inputs, purpose);
  Values values = weights_;
  for (size_t i = 0; i < inputs.size(); ++i) values[network_->inputs[i].value] = inputs[i];
  surroundings_.purpose = purpose;
  Values outputs = replay.run(std::move(values), surroundings_);
  if (surroundings_.draw.defined() && purpose == Purpose::kTraining) advance(surroundings_.draw);
  return outputs;
}

Replay& Model::replay_for(const Values& inputs, Purpose purpose) {
  const std::pair key(shapes_of(inputs), purpose);
  if (const auto known = replays_.find(key); known != replays_.end()) return known->second;
  std::optional<FixedBatch> fixed_batch;
  if (const std::optional<Rebatching> change = check_input_shapes(*network_, key.first)) {
    fixed_batch = {trace_shapes(network_, inputs, change->declared), change->fixed, change->wanted};
  }
  return replays_.try_emplace(key, *network_, std::move(fixed_batch)).first->second;
}

std::vector<Shape> Model::trace_shapes(const std::shared_ptr<const Network>& network,
                                       const Values& inputs, const std::vector<Shape>& shapes) {
  std::vector<Shape> all;
  const auto run = [&](TensorSpan) {
    Model model(network, {.has_values = false});
    Values stand_ins;
    for (size_t i = 0; i < shapes.size(); ++i) {
      const bool is_known = i < inputs.size() && inputs[i].is_constant();
      stand_ins.push_back(
          is_known ? inputs[i] : Value(full({DType::kF32, shapes[i]}, 0), network->inputs[i].type));
    }
    model(stand_ins, Purpose::kEvaluation);
    all = model.replays_.begin()->second.shapes();
    return Tensors();
  };
  trace(run, {}, Device());
  return all;
}

std::vector<Shape> Model::value_shapes(const std::shared_ptr<const Network>& network,
                                       const std::vector<Shape>& inputs) {
  return trace_shapes(network, {}, inputs);
}

}  // namespace tandem::imported
