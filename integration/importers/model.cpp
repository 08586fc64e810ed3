#include "integration/importers/model.h"

#include <algorithm>

#include "graph/ir/tracer.h"
#include "integration/importers/input_shapes.h"
#include "integration/importers/operators/table.h"
#include "ops/core/tensor_impl.h"
#include "ops/defs/elemwise.h"

namespace tandem::imported {
namespace {

std::vector<Shape> shapes_of(const Values& values) {
  std::vector<Shape> shapes;
  for (const Value& value : values) shapes.push_back(value.shape());
  return shapes;
}

Value value_of(const Weight& weight, const std::string& name, const Model::Options& options) {
  const DType type = weight.array.type;
  const auto stored = options.stored.find(weight.value);
  const Array& array = stored != options.stored.end() ? stored->second : weight.array;
  if (!weight.is_on_device()) return Value::constant(array.to(type));
  Tensor tensor = options.has_values ? array.to(scalar_type(type)).tensor(options.device)
                                     : full({scalar_type(type), array.shape}, 0, options.device);
  if (weight.is_filter) tensor = to_layout(tensor, Layout::kChannelsLast);
  label_tensor(tensor, {name, Role::kWeights});
  if (weight.role == TensorRole::kLearned) tensor.require_grad();
  return {tensor, type};
}

}  // namespace

Model::Model(std::shared_ptr<const Network> network, const Options& options)
    : network_(std::move(network)),
      surroundings_{.network = network_.get(),
                    .device = options.device,
                    .updates_statistics = options.updates_statistics,
                    .fuses_attention = options.fuses_attention,
                    .seed = options.seed,
                    .faults = std::make_shared<FaultFlag>(options.device)},
      weights_(network_->names.size()) {
  for (const Weight& weight : network_->weights) {
    throw_if_interrupted();
    const std::string& name = network_->names[weight.value];
    const Value value = weights_[weight.value] = value_of(weight, name, options);
    if (weight.role == TensorRole::kLiteral) continue;
    for (const std::string& other : weight.other_names)
      state_.tied.push_back({other, value.tensor()});
    (weight.role == TensorRole::kLearned     ? state_.learned
     : weight.role == TensorRole::kStatistic ? state_.statistics
                                             : state_.fixed)
        .push_back({name, value.tensor()});
  }
  for (const Node& node : network_->nodes) {
    if (node.op == "BatchNormalization" && !says_training(node, network_->opset) &&
        node.input(4) != kAbsent)
      state_.idle_statistics.insert(network_->names[node.inputs[4]]);
  }
  if (std::ranges::any_of(network_->nodes,
                          [&](const Node& node) { return draws(node, network_->opset); }))
    state_.dropout_draws = surroundings_.draw = full({DType::kI64, {}}, 0, options.device);
}

Values Model::operator()(const Values& inputs, Purpose purpose) {
  Replay& replay = replay_for(inputs, purpose);
  Values values = weights_;
  for (size_t i = 0; i < inputs.size(); ++i) values[network_->inputs[i].value] = inputs[i];
  surroundings_.purpose = purpose;
  Values outputs = replay.run(std::move(values), surroundings_);
  if (Tensor& draw = surroundings_.draw; draw.defined() && purpose == Purpose::kTraining)
    draw.assign(draw + scalar_like(1, draw));
  return outputs;
}

Network Model::present_network() const {
  Network network = *network_;
  for (Weight& weight : network.weights) {
    const Value& value = weights_[weight.value];
    if (!value.is_empty()) weight.array = Array::of(value.tensor()).to(weight.array.type);
  }
  return network;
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
    Model model(network, {.has_values = false, .fuses_attention = false});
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
